metadata:
  labels: {a: {"|": ["1", "2"]}}
spec!:
  replicas: {"|": [1, 2]}
  set: [1, 2, 3, 10]
  atomicList: [a, b]
  atomicMap: {a: "1", b: "2"}
  nested: {a: {x: {"|": [1, 2]}, z: 1}, b: {x: 1}}
  keyed:
    - {name!: a, zone: here, note: {"|": [x, z]}}
    - {name!: a, zone!: there, note: x}
    - {name!: "<b>", tags: [x, z]}
    - {name!: c}
  free:
    a: {"|": [1, text, [1, {b: 2}], {b: 1, c: {d: 1}}]}
    b: {c: {"|": [1, 2.5]}, d: true}
status:
  replicas: {"|": [1, 2]}
  phase: {"|": [Up, Down]}
