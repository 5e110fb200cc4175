base:
  apiVersion: discovery.k8s.io/v1
  kind: EndpointSlice
  addressType: IPv4
  endpoints: [{addresses: [10.0.0.1]}]
  ports: [{port: 80}]
create:
  - addressType: null
  - addressType: Other
  - {endpoints: null, ports: null}
  - endpoints: [{nodeName: A, hostname: a.b}, {addresses: [bad, "2001:db8::1", 127.0.0.1]}]
  - endpoints.0: {addresses: [010.0.0.1], deprecatedTopology: {a: b}}
  - {addressType: IPv6, endpoints.0.addresses: [10.0.0.1, "2001:DB8::1", "::1"]}
  - {addressType: FQDN, endpoints.0.addresses: [example.com.]}
  - {addressType: FQDN, endpoints.0.addresses: ["", a, A.b, "${a*64}.b"]}
  - endpoints.0.hints: {forZones: [{name: a}, {name: a}, {name: "-"}], forNodes: [{name: A}]}
  - endpoints.0.hints.forZones: [{}, {}, {}, {}, {}, {}, {}, {}, {}]
  - ports: [{}, {protocol: X}, {name: A, appProtocol: "a b"}]
  - endpoints.0.addresses: [a, a, a, a, a, a, a, a, a, a, a, a, a, a, a, a, a, a, a, a, a, a, a, a, a, a, a, a, a, a, a, a, a, a, a, a, a, a, a, a, a, a, a, a, a, a, a, a, a, a, a, a, a, a, a, a, a, a, a, a, a, a, a, a, a, a, a, a, a, a, a, a, a, a, a, a, a, a, a, a, a, a, a, a, a, a, a, a, a, a, a, a, a, a, a, a, a, a, a, a, a]
update:
  - metadata.labels: {a: b}
  - metadata.annotations: {a: b}
  - endpoints.0.conditions.ready: true
  - addressType: IPv6
table:
  - {endpoints: null, ports: null}
  - {endpoints.0.addresses: [10.0.0.1, 10.0.0.2, 10.0.0.3, 10.0.0.4], ports: [{name: a}, {name: b, port: 1}, {}, {name: c}]}
