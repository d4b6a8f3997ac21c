version: v1alpha1
debug: false
persist: true
machine:
    type: worker
    token: 1tmtem.oq2b2d4dwa8pdgn4
    ca:
        crt: LS0tLS1CRUdJTiBDRVJUSUZJQ0FURS0tLS0tCk1JSUJQakNCOGFBREFnRUNBaEFENW8yNS85b0ExdXNDM1VMZFRNVStNQVVHQXl0bGNEQVFNUTR3REFZRFZRUUsKREFWMFlXeHZjekFlRncweU5qRXlNalV5TURFeU5EWmFGdzB6TmpFeU1qSXlNREUzTkRaYU1CQXhEakFNQmdOVgpCQW9NQlhSaGJHOXpNQ293QlFZREsyVndBeUVBQTExajBnbUFIaEJSRlhYcDFZZklCQ2V4REplZ2VaWXdxb1dhCjVOY2VnTUdqWVRCZk1BNEdBMVVkRHdFQi93UUVBd0lDaERBZEJnTlZIU1VFRmpBVUJnZ3JCZ0VGQlFjREFRWUkKS3dZQkJRVUhBd0l3SFFZRFZSME9CQllFRkZnaDQ4d0o2RCt2eXdkWlZHaHcxZXROdUtNck1BOEdBMVVkRXdFQgovd1FGTUFNQkFmOHdCUVlESzJWd0EwRUFsU3JNcHJsQmhMeUNqRXlaZXoxM3haczBsbmVjUmVVTmlkd2JmMVZPCmp3WGJtSm5Ram1QdG1UQk11c3RRVGh3S2NaaUVoTTVna2s3eUlxTGVHT0MyQ0E9PQotLS0tLUVORCBDRVJUSUZJQ0FURS0tLS0tCg==
        key: ""
    certSANs: []
    features:
        diskQuotaSupport: true
cluster:
    token: n22v91.33o5k6yvzcxxi7tu
---
apiVersion: v1alpha1
kind: DiscoveryServiceConfig
name: default
endpoint: https://discovery.talos.dev/
---
apiVersion: v1alpha1
kind: DiscoveryIdentityConfig
clusterID: ASWkR84K5sEov42nBf5aj9ZnruMHjop9W2t_ZPL0Fpw=
clusterSecret: rQ1yio3+5ljJ+gdSozbQr5teuCBW5iDvu+fU3KBqe1k=
---
apiVersion: v1alpha1
kind: UnattendedInstallConfig
installer:
    image: 127.176.105.1:18080/nocloud-installer/ce4c980550dd2ab1b17bbf2b08801c7eb59418eafe8f279833297925d67c7515:v1.14.0
provisioning:
    diskSelector:
        match: disk.dev_path == "/dev/vda"
    wipe: false
---
apiVersion: v1alpha1
kind: ResolverConfig
hostDNS:
    enabled: true
    forwardKubeDNSToHost: true
---
apiVersion: v1alpha1
kind: VolumeConfig
name: EPHEMERAL
mount:
    secure: true
---
apiVersion: v1alpha1
kind: FilesystemTrimConfig
interval: 168h0m0s
---
apiVersion: v1alpha1
kind: SecurityProfileConfig
workloadIsolation: true
---
apiVersion: v1alpha1
kind: HostnameConfig
hostname: w-1
---
apiVersion: v1alpha1
kind: KubeClusterConfig
clusterName: prod
endpoint: https://127.176.96.10:6443
---
apiVersion: v1alpha1
kind: KubeNodeConfig
nodeIP:
    validSubnets:
        - 127.176.96.0/20
---
apiVersion: v1alpha1
kind: KubeletConfig
image: ghcr.io/siderolabs/kubelet:v1.35.0
config: {}
defaultRuntimeSeccompProfileEnabled: true
---
apiVersion: v1alpha1
kind: KubeNetworkConfig
dnsDomain: cluster.local
podSubnets:
    - 10.244.0.0/16
serviceSubnets:
    - 10.96.0.0/12
---
apiVersion: v1alpha1
kind: KubeAPIServerCAConfig
acceptedCAs:
    - |
      -----BEGIN CERTIFICATE-----
      MIIBijCCAS+gAwIBAgIQe3j3Zvtv2xXkL7xjzxeM0zAKBggqhkjOPQQDAjAVMRMw
      EQYDVQQKDAprdWJlcm5ldGVzMB4XDTI2MTIyNTIwMTI0NFoXDTM2MTIyMjIwMTc0
      NFowFTETMBEGA1UECgwKa3ViZXJuZXRlczBZMBMGByqGSM49AgEGCCqGSM49AwEH
      A0IABEffdSLxXn1NU7fwAplOV2fy5LYVosFNTo4hqsCbRGCgzHS0RGXlUtR6lGRu
      OmPvLnIHv24dUwcty5VTM5i4x96jYTBfMA4GA1UdDwEB/wQEAwIChDAdBgNVHSUE
      FjAUBggrBgEFBQcDAQYIKwYBBQUHAwIwHQYDVR0OBBYEFNMDcLF0yPhpEC9oDYmq
      wEpVZhKEMA8GA1UdEwEB/wQFMAMBAf8wCgYIKoZIzj0EAwIDSQAwRgIhAK5bkQhi
      uj4Ji44WW5M407pVh6EvWjItFnNsc91T0sqUAiEAzO3fLBJUYALhTJ6AdzCvAT9y
      7g7IoE3Tj3+ZUEzWpkE=
      -----END CERTIFICATE-----
---
apiVersion: v1alpha1
kind: KubePrismConfig
port: 7445
