base:
  apiVersion: storage.k8s.io/v1
  kind: VolumeAttachment
  spec: {attacher: example.com, nodeName: a, source: {persistentVolumeName: a}}
create:
  - spec: null
  - {spec.attacher: a b, spec.source.persistentVolumeName: ""}
  - spec.source.inlineVolumeSpec: {}
  - spec.source: {inlineVolumeSpec: {accessModes: [ReadWriteOnce], csi: {driver: a, volumeHandle: b}}}
  - spec.source:
      inlineVolumeSpec:
        claimRef: {}
        capacity: {storage: 1Gi}
        nodeAffinity: {}
        storageClassName: a
        persistentVolumeReclaimPolicy: Delete
        volumeMode: Block
  - status.attached: true
update:
  - spec.nodeName: b
subresources:
  status:
    - {status: {attached: true, attachError: {message: a, errorCode: -1}}, metadata.labels: {a: b}}
    - status: {attachmentMetadata: {a: "${a*262144}"}, detachError: {message: "${a*1025}"}}
table: [{status: {attached: true}}]
