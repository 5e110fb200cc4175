name: cluster-ip
base: {apiVersion: v1, kind: Service, spec: {selector: {app: a}, ports: [{port: 80}]}}
create:
  - metadata.name: 1st
  - spec: null
  - spec.type: Other
  - spec.ports: [{port: 0, protocol: X, targetPort: "-", appProtocol: "a b"}, {name: A, port: 70000}]
  - spec.ports: [{name: a, port: 1}, {name: a, port: 1}, {name: b, port: 1, protocol: UDP, targetPort: web}]
  - spec.ports.0.nodePort: 30001
  - spec.selector: {"bad key": "-"}
  - spec.sessionAffinity: Other
  - spec.sessionAffinity: ClientIP
  - {spec.sessionAffinity: ClientIP, spec.sessionAffinityConfig.clientIP.timeoutSeconds: 86401}
  - spec.sessionAffinityConfig.clientIP.timeoutSeconds: 5
  - spec.externalIPs: [bad, 0.0.0.0, 127.0.0.1, 169.254.0.1, 224.0.0.1, "fe80::1", "ff02::1"]
  - {spec.externalIPs: [192.0.002.1, "2001:DB8::1", "::ffff:192.0.2.1"], spec.loadBalancerIP: 192.0.02.1}
  - {spec.externalTrafficPolicy: Local, spec.healthCheckNodePort: 30002, spec.internalTrafficPolicy: Other}
  - {spec.loadBalancerClass: a, spec.allocateLoadBalancerNodePorts: true, spec.loadBalancerSourceRanges: [bad]}
  - metadata.annotations: {service.beta.kubernetes.io/load-balancer-source-ranges: " 10.0.0.0/8, bad"}
  - metadata.annotations: {service.kubernetes.io/topology-aware-hints: auto}
  - metadata.annotations: {service.kubernetes.io/topology-aware-hints: auto, service.kubernetes.io/topology-mode: x}
  - spec.trafficDistribution: PreferSameNode
  - spec.trafficDistribution: Other
  - spec.externalName: example.com
  - spec.clusterIP: bad
  - spec.clusterIP: "2001:db8::1"
  - spec.clusterIPs: [10.96.0.77]
  - {spec.clusterIP: 10.96.0.77, spec.clusterIPs: [10.96.0.78]}
  - {spec.clusterIP: 10.96.0.77, spec.clusterIPs: [10.96.0.77, 10.96.0.78, 10.96.0.79]}
  - {spec.clusterIP: 10.96.0.77, spec.clusterIPs: [10.96.0.77, "2001:db8::1"]}
  - {spec.clusterIP: 10.96.0.77, spec.clusterIPs: [10.96.0.77, "2001:db8::1"], spec.ipFamilyPolicy: PreferDualStack}
  - {spec.clusterIP: 10.96.0.77, spec.ipFamilies: [IPv6]}
  - {spec.ipFamilies: [IPv5, IPv4, IPv4], spec.ipFamilyPolicy: Other}
  - spec.ipFamilies: [IPv6]
  - spec.ipFamilies: [IPv4, IPv6]
  - spec.ipFamilyPolicy: PreferDualStack
  - spec.ipFamilyPolicy: RequireDualStack
  - status.loadBalancer.ingress: [{ip: 192.0.2.1}]
  - {spec.clusterIP: 10.96.0.77, spec.clusterIPs: [10.96.0.77, "2001:db8::1"], spec.ipFamilies: [IPv4, IPv4]}
update:
  - spec.ports.0.port: 81
  - spec.clusterIP: 10.96.0.77
  - spec.clusterIP: None
  - spec.clusterIP: null
  - spec.clusterIPs: null
  - spec.ipFamilies: [IPv6]
  - spec.ipFamilyPolicy: PreferDualStack
  - spec.type: NodePort
  - {spec.type: ExternalName, spec.externalName: example.com}
replace:
  - spec.ports.0.port: 81
  - {spec.type: ExternalName, spec.externalName: example.com}
subresources:
  status:
    - status.loadBalancer.ingress: [{ip: 192.0.2.1}]
    - status.conditions: [{type: Ready, status: "True"}]
table: [{}, {spec.externalIPs: [192.0.2.1, 192.0.2.2], spec.selector: null}]
steps:
  - {do: POST}
  - {do: "GET ${collection}?fieldSelector=spec.type=ClusterIP"}
  - {do: "GET ${collection}?fieldSelector=spec.clusterIP=None"}
  - {do: DELETE}
  - {do: PUT, code: 201}
---
name: headless
base: {apiVersion: v1, kind: Service, spec: {clusterIP: None}}
create:
  - spec.selector: {app: a}
  - spec.ipFamilies: [IPv6]
  - spec.ipFamilyPolicy: SingleStack
  - spec.clusterIPs: [None, 10.96.0.77]
  - {spec.externalIPs: [192.0.2.1], spec.loadBalancerIP: 192.0.2.1, spec.sessionAffinity: ClientIP}
  - spec.type: NodePort
  - spec.type: LoadBalancer
update:
  - spec.ipFamilyPolicy: SingleStack
  - spec.ipFamilies: [IPv4]
  - spec.selector: {app: a}
  - spec.clusterIP: 10.96.0.77
replace:
  - spec.selector: {app: a}
  - spec.clusterIP: null
table: [{}]
---
name: external-name
base: {apiVersion: v1, kind: Service, spec: {type: ExternalName, externalName: example.com.}}
create:
  - spec.externalName: null
  - spec.externalName: Bad_Name
  - {spec.clusterIP: None, spec.ipFamilies: [IPv4], spec.ipFamilyPolicy: SingleStack}
  - {spec.externalIPs: [192.0.2.1], spec.internalTrafficPolicy: Local}
update:
  - {spec.type: ClusterIP, spec.ports: [{port: 80}]}
table: [{}]
---
name: load-balancer
base:
  apiVersion: v1
  kind: Service
  spec: {type: LoadBalancer, externalTrafficPolicy: Local, loadBalancerClass: example.com/a, ports: [{name: a, port: 80}]}
create:
  - spec.allocateLoadBalancerNodePorts: false
  - {spec.loadBalancerClass: "a b", spec.externalTrafficPolicy: Other}
  - spec.loadBalancerSourceRanges: [" 10.0.0.0/8 ", 10.0.0.1/8, 010.0.0.0/8, "2001:DB8::/32"]
  - spec.ports: [{name: a, port: 1, nodePort: 30003}, {name: b, port: 2, nodePort: 30003}]
  - spec.ports.0.nodePort: 80
update:
  - spec.loadBalancerClass: null
  - spec.healthCheckNodePort: 30004
  - spec.healthCheckNodePort: -1
  - spec.externalTrafficPolicy: Cluster
  - spec.type: NodePort
  - spec.type: ClusterIP
replace:
  - spec.ports.+: {name: b, port: 81}
  - spec.ports.0.name: renamed
subresources:
  status:
    - status.loadBalancer.ingress: [{ip: 192.0.02.1}, {hostname: example.com}]
    - status.loadBalancer.ingress: [{ip: bad, ipMode: Other}, {hostname: 192.0.2.1, ipMode: VIP}, {hostname: A_}]
table:
  - spec.allocateLoadBalancerNodePorts: false
  - spec.allocateLoadBalancerNodePorts: false
    spec.externalIPs: [192.0.2.9]
    status: {loadBalancer: {ingress: [{hostname: example.com}, {ip: 192.0.2.1}]}}
