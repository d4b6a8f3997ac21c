apiVersion: v1
kind: Namespace
metadata: { name: etcd-backup }
---
# Talos answers this with a Secret of the same name, which holds a talosconfig.
apiVersion: talos.dev/v1alpha1
kind: ServiceAccount
metadata: { name: talos, namespace: etcd-backup }
spec: { roles: ["os:etcd:backup"] }
---
apiVersion: v1
kind: Secret
metadata: { name: settings, namespace: etcd-backup }
stringData:
  AGE_X25519_PUBLIC_KEY: ${jsonencode(recipient)}
  AWS_ACCESS_KEY_ID: ${jsonencode(key.id)}
  AWS_REGION: ${jsonencode(bucket.region)}
  AWS_SECRET_ACCESS_KEY: ${jsonencode(key.secret)}
  BUCKET: ${jsonencode(bucket.name)}
  CLUSTER_NAME: ${jsonencode(cluster)}
  CUSTOM_S3_ENDPOINT: ${jsonencode(bucket.endpoint)}
---
apiVersion: batch/v1
kind: CronJob
metadata: { name: talos-backup, namespace: etcd-backup }
spec:
  schedule: "17 * * * *"
  concurrencyPolicy: Forbid
  jobTemplate:
    spec:
      template:
        spec:
          restartPolicy: OnFailure
          securityContext: { runAsNonRoot: true, runAsUser: 1000, runAsGroup: 1000, seccompProfile: { type: RuntimeDefault } }
          containers:
            - name: talos-backup
              image: ghcr.io/siderolabs/talos-backup:v0.1.0-beta.3
              command: [/talos-backup]
              workingDir: /scratch
              envFrom: [{ secretRef: { name: settings } }]
              securityContext: { allowPrivilegeEscalation: false, capabilities: { drop: [ALL] } }
              volumeMounts:
                - { name: scratch, mountPath: /scratch }
                - { name: talos, mountPath: /var/run/secrets/talos.dev }
          volumes:
            - { name: scratch, emptyDir: {} }
            - { name: talos, secret: { secretName: talos } }
