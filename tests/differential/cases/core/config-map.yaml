base: {apiVersion: v1, kind: ConfigMap, data: {a: b}, binaryData: {c: ZA==}}
create:
  - data: {"bad key": a, .: a, ..: a, ..a: a, .a: a, "${a*254}": a}
  - binaryData: {a: ZA==, "bad/key": ZA==}
  - data.big: ${a*1048576}
update:
  - data.a: c
  - immutable: true
  - data: {"bad key": a}
table: [{}, {data: null, binaryData: null}]
---
name: immutable
base: {apiVersion: v1, kind: ConfigMap, immutable: true, data: {a: b}}
update:
  - {immutable: false, data.a: c, binaryData: {c: ZA==}}
  - immutable: null
  - metadata.labels: {a: b}
