base:
  apiVersion: batch/v1
  kind: CronJob
  spec:
    schedule: "*/5 * * * *"
    jobTemplate:
      spec:
        template:
          spec: {restartPolicy: Never, containers: [{name: app, image: "app:1"}]}
create:
  - spec: null
  - metadata.name: ${a*53}
  - {metadata.name: a.b, spec.jobTemplate.spec.template.spec.nodeSelector: {beta.kubernetes.io/os: linux}}
  - {spec.concurrencyPolicy: x, spec.startingDeadlineSeconds: -1, spec.successfulJobsHistoryLimit: -1, spec.failedJobsHistoryLimit: -1}
  - {spec.jobTemplate.spec.selector: {}, spec.jobTemplate.spec.manualSelector: true, spec.jobTemplate.spec.backoffLimit: -1, spec.jobTemplate.spec.maxFailedIndexes: 1}
  - spec.jobTemplate.spec.podFailurePolicy.rules: [{action: Ignore, onPodConditions: [{type: DisruptionTarget}]}]
  - spec.schedule: "0,30 9-17/2 ? Jan-MAR sun,6"
  - spec.schedule: " +5/100  *-3 1, * * "
  - spec.schedule: ", * * * *"
  - spec.schedule: "@midnight"
  - spec.schedule: "@every 1.5h30m"
  - spec.schedule: "@every 0"
  - spec.schedule: "@every 1d"
  - spec.schedule: "@every 5"
  - spec.schedule: "@every "
  - spec.schedule: "@reboot"
  - spec.schedule: "* * * *"
  - spec.schedule: "0 * * * * *"
  - spec.schedule: "0 0 * * 7"
  - spec.schedule: "0 0 0 * *"
  - spec.schedule: "0 0 L * *"
  - spec.schedule: "0 22-2 * * *"
  - spec.schedule: "*/0 * * * *"
  - spec.schedule: "*/-1 * * * *"
  - spec.schedule: "1-2-3 * * * *"
  - spec.schedule: "1/2/3 * * * *"
  - spec.schedule: "CRON_TZ=UTC 0 0 * * *"
  - spec.timeZone: Europe/Paris
  - spec.timeZone: Etc/GMT+5
  - spec.timeZone: europe/paris
  - spec.timeZone: ../UTC
  - spec.timeZone: Local
  - spec.timeZone: ""
update:
  - {spec.schedule: "@hourly", spec.suspend: true, spec.jobTemplate.spec.template.spec.containers.0.image: "app:2"}
  - spec.schedule: ""
subresources:
  status:
    - status.lastScheduleTime: "2001-01-01T00:00:00Z"
table:
  - {}
  - {spec.timeZone: UTC, spec.suspend: true, status: {active: [{name: a}], lastScheduleTime: "2001-01-01T00:00:00Z"}}
