# For `lodger serve --config`, with a host and with `cargo run --example hook -- 127.0.0.1:9443 mirror.example.com`.
hooks:
  - name: fixed-tags
    stage: Request
    url: http://127.0.0.1:9443/tags
    rules: &pods
      - {operations: [CREATE, UPDATE], apiGroups: [""], resources: [pods, pods/ephemeralcontainers]}
  - name: mirror
    stage: Host
    mutating: true
    url: http://127.0.0.1:9443/mirror
    timeoutSeconds: 5
    failurePolicy: Fail
    rules: *pods
