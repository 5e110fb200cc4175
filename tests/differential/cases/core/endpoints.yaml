base: {apiVersion: v1, kind: Endpoints, subsets: [{addresses: [{ip: 10.0.0.2}, {ip: 10.0.0.1}], ports: [{port: 80}]}]}
create:
  - subsets: null
  - subsets: [{}]
  - subsets.0.addresses: [{ip: bad, hostname: a.b, nodeName: A}, {ip: 127.0.0.1}]
  - subsets.0.notReadyAddresses: [{ip: 010.0.0.1}]
  - subsets.0.ports: [{port: 0, protocol: X, appProtocol: "a b"}, {name: A, port: 1}]
update:
  - subsets.0.addresses.0.ip: 0.0.0.0
  - subsets.0.addresses.0.nodeName: a
table:
  - subsets: null
  - subsets.0.ports: null
  - {subsets.0.ports: [{name: a, port: 1}, {name: b, port: 2}], subsets.0.addresses.0.ip: "2001:db8::1"}
  - subsets: [{notReadyAddresses: [{ip: 10.0.0.1}]}]
