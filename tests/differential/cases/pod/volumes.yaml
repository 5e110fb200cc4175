name: volumes
base:
  apiVersion: v1
  kind: PodTemplate
  template: {spec: {containers: [{name: app, image: "app:1"}]}}
create:
  - template.spec.volumes:
      - {name: a}
      - {name: b, hostPath: {path: /var}}
      - {name: c, secret: {secretName: s, items: [{key: k, path: a/b, mode: 256}]}}
      - {name: d, configMap: {name: c, defaultMode: 0}}
      - {name: e, downwardAPI: {items: [{path: a, fieldRef: {fieldPath: metadata.labels}}, {path: b, resourceFieldRef: {containerName: app, resource: limits.cpu}}]}}
      - {name: f, projected: {sources: [{serviceAccountToken: {path: token}}, {downwardAPI: {items: [{path: a, fieldRef: {fieldPath: metadata.uid}}]}}]}}
      - {name: g, persistentVolumeClaim: {claimName: c}}
      - {name: h, csi: {driver: CSI.example.com}}
      - {name: i, ephemeral: {volumeClaimTemplate: {metadata: {labels: {a: b}}, spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1500u}}}}}}
  - template.spec.volumes: [{name: ""}, {name: A}, {name: a}, {name: a}, {name: b, emptyDir: {sizeLimit: -1}}]
  - template.spec.volumes: [{name: a, emptyDir: {}, hostPath: {path: ""}, cephfs: {monitors: []}, downwardAPI: {}, csi: {driver: a}}]
  - template.spec.volumes:
      - {name: a, hostPath: {path: ""}}
      - {name: b, hostPath: {path: /a/../b, type: Link}}
      - {name: c, gitRepo: {repository: "", directory: /../a}}
      - {name: d, persistentVolumeClaim: {claimName: ""}}
      - {name: e, csi: {driver: "", nodePublishSecretRef: {}}}
      - {name: f, csi: {driver: "${a*64}_", nodePublishSecretRef: {name: A}}}
  - template.spec.volumes:
      - {name: a, secret: {defaultMode: 512, items: [{key: "", path: "", mode: -1}, {key: k, path: /a}, {key: k, path: ..a}, {key: k, path: ../a}, {key: k, path: ..}]}}
      - {name: b, configMap: {defaultMode: -1, items: [{key: k, path: a/../b}]}}
      - name: c
        downwardAPI:
          defaultMode: 1000
          items:
            - {path: "", mode: 1000}
            - {path: a, fieldRef: {fieldPath: spec.nodeName}, resourceFieldRef: {resource: limits.cpu}}
            - {path: b, resourceFieldRef: {resource: limits.cpu}}
  - template.spec.volumes:
      - name: a
        projected:
          defaultMode: 512
          sources:
            - {secret: {items: [{key: k, path: a}]}, configMap: {name: c, items: [{key: k, path: a}]}}
            - {downwardAPI: {items: [{path: a}]}}
            - {serviceAccountToken: {path: "", expirationSeconds: 599}}
            - {serviceAccountToken: {path: /a, expirationSeconds: 4294967297}}
  - template.spec.volumes:
      - {name: a, ephemeral: {}}
      - {name: b, ephemeral: {volumeClaimTemplate: {metadata: {name: a, namespace: b, uid: c, labels: {"!": a}, annotations: {"!": a}}, spec: {}}}}
---
name: drivers
base:
  apiVersion: v1
  kind: PodTemplate
  template: {spec: {containers: [{name: app, image: "app:1"}]}}
create:
  - template.spec.volumes:
      - {name: a, awsElasticBlockStore: {volumeID: a}}
      - {name: b, azureDisk: {diskName: a, diskURI: "https://a"}}
      - {name: c, azureFile: {secretName: a, shareName: a}}
      - {name: d, cephfs: {monitors: [a]}}
      - {name: e, cinder: {volumeID: a}}
      - {name: f, fc: {targetWWNs: [a], lun: 0}}
      - {name: g, flexVolume: {driver: a, options: {example.com/a: b}}}
      - {name: h, flocker: {datasetName: a}}
      - {name: i, gcePersistentDisk: {pdName: a, partition: 255}}
      - {name: j, gitRepo: {repository: a}}
      - {name: k, glusterfs: {endpoints: a, path: a}}
      - {name: l, iscsi: {targetPortal: a, iqn: "iqn.2001-04.com.example:disk", lun: 0, initiatorName: eui.0123456789ABCDEF}}
      - {name: m, nfs: {server: a, path: /a}}
      - {name: o, photonPersistentDisk: {pdID: a}}
      - {name: p, portworxVolume: {volumeID: a}}
      - {name: q, quobyte: {registry: "a:1,[::1]:2", volume: a}}
      - {name: r, rbd: {monitors: [a], image: a}}
      - {name: s, scaleIO: {gateway: a, system: a, volumeName: a, secretRef: {name: a}}}
      - {name: t, storageos: {volumeName: a}}
      - {name: u, vsphereVolume: {volumePath: a}}
  - template.spec.volumes:
      - {name: a, awsElasticBlockStore: {partition: 256}}
      - {name: b, azureDisk: {}}
      - {name: c, azureFile: {}}
      - {name: d, cephfs: {}}
      - {name: e, cinder: {secretRef: {}}}
      - {name: f, fc: {}}
      - {name: g, flexVolume: {options: {Sub.K8s.io/a: b, kubernetes.io: c}}}
      - {name: h, flocker: {}}
      - {name: i, gcePersistentDisk: {partition: -1}}
      - {name: k, glusterfs: {}}
      - {name: l, iscsi: {}}
      - {name: m, nfs: {}}
      - {name: o, photonPersistentDisk: {}}
      - {name: p, portworxVolume: {}}
      - {name: q, quobyte: {}}
      - {name: r, rbd: {}}
      - {name: s, scaleIO: {}}
      - {name: t, storageos: {secretRef: {}}}
      - {name: u, vsphereVolume: {}}
  - template.spec.volumes:
      - {name: a, azureDisk: {diskName: a, diskURI: "https://a", kind: Managed, cachingMode: x}}
      - {name: b, azureDisk: {diskName: a, diskURI: a, kind: x}}
      - {name: c, fc: {targetWWNs: [a], wwids: [a]}}
      - {name: d, fc: {targetWWNs: [a], lun: 256}}
      - {name: e, flocker: {datasetName: a/b, datasetUUID: a}}
      - {name: f, iscsi: {targetPortal: a, iqn: disk, lun: 256, chapAuthSession: true, initiatorName: naa.1}}
      - {name: g, iscsi: {targetPortal: "${a*63}", iqn: iqn.1, lun: 0, initiatorName: ""}}
      - {name: h, nfs: {server: a, path: a}}
      - {name: i, quobyte: {registry: "a:1,b", volume: a}}
      - {name: j, quobyte: {registry: a, tenant: "${a*65}", volume: a}}
      - {name: k, storageos: {volumeName: A, volumeNamespace: B}}
---
name: mounts
base:
  apiVersion: v1
  kind: PodTemplate
  template:
    spec:
      containers: [{name: app, image: "app:1"}]
      volumes: [{name: scratch, emptyDir: {}}, {name: claim, persistentVolumeClaim: {claimName: c}}]
create:
  - template.spec.containers.0.volumeMounts: [{name: scratch, mountPath: /a, subPath: a, readOnly: true, recursiveReadOnly: Enabled}, {name: scratch, mountPath: /b, mountPropagation: HostToContainer}]
    template.spec.containers.0.volumeDevices: [{name: claim, devicePath: /dev/a}]
  - template.spec.containers.0.volumeMounts:
      - {name: "", mountPath: ""}
      - {name: other, mountPath: /a, subPath: /a, subPathExpr: ../a}
      - {name: scratch, mountPath: /a, mountPropagation: Bidirectional, recursiveReadOnly: IfPossible}
      - {name: scratch, mountPath: /b, mountPropagation: x, recursiveReadOnly: x}
  - template.spec.containers.0.volumeMounts: [{name: claim, mountPath: /a}]
    template.spec.containers.0.volumeDevices:
      [{name: claim, devicePath: /a}, {name: claim, devicePath: /a}, {name: scratch, devicePath: /../b}, {name: "", devicePath: ""}]
  - {template.spec.volumes.0.emptyDir.sizeLimit: -1, template.spec.containers.0.volumeMounts: [{name: scratch, mountPath: /a}]}
  - {template.spec.hostUsers: false, template.spec.containers.0.volumeDevices: [{name: claim, devicePath: /dev/a}]}
