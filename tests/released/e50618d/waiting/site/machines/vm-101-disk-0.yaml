version: v1alpha1
debug: false
persist: true
machine:
    type: controlplane
    token: 1tmtem.oq2b2d4dwa8pdgn4
    ca:
        crt: LS0tLS1CRUdJTiBDRVJUSUZJQ0FURS0tLS0tCk1JSUJQakNCOGFBREFnRUNBaEFENW8yNS85b0ExdXNDM1VMZFRNVStNQVVHQXl0bGNEQVFNUTR3REFZRFZRUUsKREFWMFlXeHZjekFlRncweU5qRXlNalV5TURFeU5EWmFGdzB6TmpFeU1qSXlNREUzTkRaYU1CQXhEakFNQmdOVgpCQW9NQlhSaGJHOXpNQ293QlFZREsyVndBeUVBQTExajBnbUFIaEJSRlhYcDFZZklCQ2V4REplZ2VaWXdxb1dhCjVOY2VnTUdqWVRCZk1BNEdBMVVkRHdFQi93UUVBd0lDaERBZEJnTlZIU1VFRmpBVUJnZ3JCZ0VGQlFjREFRWUkKS3dZQkJRVUhBd0l3SFFZRFZSME9CQllFRkZnaDQ4d0o2RCt2eXdkWlZHaHcxZXROdUtNck1BOEdBMVVkRXdFQgovd1FGTUFNQkFmOHdCUVlESzJWd0EwRUFsU3JNcHJsQmhMeUNqRXlaZXoxM3haczBsbmVjUmVVTmlkd2JmMVZPCmp3WGJtSm5Ram1QdG1UQk11c3RRVGh3S2NaaUVoTTVna2s3eUlxTGVHT0MyQ0E9PQotLS0tLUVORCBDRVJUSUZJQ0FURS0tLS0tCg==
        key: LS0tLS1CRUdJTiBFRDI1NTE5IFBSSVZBVEUgS0VZLS0tLS0KTUM0Q0FRQXdCUVlESzJWd0JDSUVJQXlISFlEMVhMR0VWOGNTMGllanF3VXdHNjlYKzNPZ09UK3JZSFlEQ3FFNAotLS0tLUVORCBFRDI1NTE5IFBSSVZBVEUgS0VZLS0tLS0K
    certSANs: []
    features:
        diskQuotaSupport: true
cluster:
    token: n22v91.33o5k6yvzcxxi7tu
    etcd:
        ca:
            crt: LS0tLS1CRUdJTiBDRVJUSUZJQ0FURS0tLS0tCk1JSUJmVENDQVNTZ0F3SUJBZ0lSQUxWOFlTWXZBcnBGSWo4RjBMZFJHZkl3Q2dZSUtvWkl6ajBFQXdJd0R6RU4KTUFzR0ExVUVDZ3dFWlhSalpEQWVGdzB5TmpFeU1qVXlNREV5TkRSYUZ3MHpOakV5TWpJeU1ERTNORFJhTUE4eApEVEFMQmdOVkJBb01CR1YwWTJRd1dUQVRCZ2NxaGtqT1BRSUJCZ2dxaGtqT1BRTUJCd05DQUFTUmxKakpyZ005Cm91Zm1GSm9FbjVFNUZ4T2M2VlVyNGhwVG1tYzBxY3VoM2NyeGwvVndWNGhPQ1Q2R3FrNWlaQjJPQmlCL0loWGsKVzNWMnNFMXZuYXNNbzJFd1h6QU9CZ05WSFE4QkFmOEVCQU1DQW9Rd0hRWURWUjBsQkJZd0ZBWUlLd1lCQlFVSApBd0VHQ0NzR0FRVUZCd01DTUIwR0ExVWREZ1FXQkJTMXRtQytpN3BSME1TU2dYQ24wb25NdHJZR0pUQVBCZ05WCkhSTUJBZjhFQlRBREFRSC9NQW9HQ0NxR1NNNDlCQU1DQTBjQU1FUUNJQVNFcHBiRXZJWE5RVDFIb1JZN3hUblIKTzNvM3owQ05qKzFCTTVyUEVUbWZBaUJHV3AvQzA1NCtyMGtoMDAwQ3RYQzc1VlIrRXYyK1oyZ2oxUm91MXFuTAplQT09Ci0tLS0tRU5EIENFUlRJRklDQVRFLS0tLS0K
            key: LS0tLS1CRUdJTiBFQyBQUklWQVRFIEtFWS0tLS0tCk1IY0NBUUVFSUlsUm5DNE01SFVYdm9ZaDZadzJnZEdwRDMxdm5pSVZrNCtCbVpkQUZQU3FvQW9HQ0NxR1NNNDkKQXdFSG9VUURRZ0FFa1pTWXlhNERQYUxuNWhTYUJKK1JPUmNUbk9sVksrSWFVNXBuTktuTG9kM0s4WmYxY0ZlSQpUZ2sraHFwT1ltUWRqZ1lnZnlJVjVGdDFkckJOYjUyckRBPT0KLS0tLS1FTkQgRUMgUFJJVkFURSBLRVktLS0tLQo=
        advertisedSubnets:
            - 127.176.96.0/20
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
hostname: cp-1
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
labels:
    node-role.kubernetes.io/control-plane: ""
    node.kubernetes.io/exclude-from-external-load-balancers: ""
taints:
    node-role.kubernetes.io/control-plane: NoSchedule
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
issuingCA:
    cert: |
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
    key: |
        -----BEGIN EC PRIVATE KEY-----
        MHcCAQEEIAo5/KABR95IHc/ay+ff18nDf1pfFAYSy864qR6BZoOboAoGCCqGSM49
        AwEHoUQDQgAER991IvFefU1Tt/ACmU5XZ/LkthWiwU1OjiGqwJtEYKDMdLREZeVS
        1HqUZG46Y+8ucge/bh1TBy3LlVMzmLjH3g==
        -----END EC PRIVATE KEY-----
---
apiVersion: v1alpha1
kind: KubePrismConfig
port: 7445
---
apiVersion: v1alpha1
kind: KubeAggregatorCAConfig
issuingCA:
    cert: |
        -----BEGIN CERTIFICATE-----
        MIIBYDCCAQWgAwIBAgIQbrYA9+VauMoxAUJ0EJsefzAKBggqhkjOPQQDAjAAMB4X
        DTI2MTIyNTIwMTI0NFoXDTM2MTIyMjIwMTc0NFowADBZMBMGByqGSM49AgEGCCqG
        SM49AwEHA0IABBrzv0u687HGthqP0d09u8dDIL9SbgwS9UKNt77Tun2EcPPOo/pL
        w1TwrADW0hxO6MN8rvOKp6fDl1ItzhbrxxmjYTBfMA4GA1UdDwEB/wQEAwIChDAd
        BgNVHSUEFjAUBggrBgEFBQcDAQYIKwYBBQUHAwIwHQYDVR0OBBYEFHWu6PSIluD/
        PAbr81lODOx3LGEwMA8GA1UdEwEB/wQFMAMBAf8wCgYIKoZIzj0EAwIDSQAwRgIh
        APtOMxzBhamlpO/nOLTNEYCqy3BgXrENCSL0jk/4o8LRAiEA/oT8gRz4D4raACKb
        +rqWD6iOR0fj0hrly4lkq+d+ixY=
        -----END CERTIFICATE-----
    key: |
        -----BEGIN EC PRIVATE KEY-----
        MHcCAQEEINCP5ocPupDXzUXsAuhxxN7zQR3+CYh/I58DBppe8N6noAoGCCqGSM49
        AwEHoUQDQgAEGvO/S7rzsca2Go/R3T27x0Mgv1JuDBL1Qo23vtO6fYRw886j+kvD
        VPCsANbSHE7ow3yu84qnp8OXUi3OFuvHGQ==
        -----END EC PRIVATE KEY-----
---
apiVersion: v1alpha1
kind: KubeAdmissionControlConfig
name: PodSecurity
configuration:
    apiVersion: pod-security.admission.config.k8s.io/v1alpha1
    defaults:
        audit: restricted
        audit-version: latest
        enforce: baseline
        enforce-version: latest
        warn: restricted
        warn-version: latest
    exemptions:
        namespaces:
            - kube-system
        runtimeClasses: []
        usernames: []
    kind: PodSecurityConfiguration
---
apiVersion: v1alpha1
kind: KubeAuditPolicyConfig
configuration:
    apiVersion: audit.k8s.io/v1
    kind: Policy
    rules:
        - level: Metadata
---
apiVersion: v1alpha1
kind: KubeAuthenticationConfig
configuration:
    anonymous:
        conditions:
            - path: /livez
            - path: /readyz
            - path: /healthz
        enabled: true
    jwt: []
---
apiVersion: v1alpha1
kind: KubeAuthorizerConfig
name: node
type: Node
---
apiVersion: v1alpha1
kind: KubeAuthorizerConfig
name: rbac
type: RBAC
---
apiVersion: v1alpha1
kind: KubeEtcdEncryptionConfig
config:
    resources:
        - providers:
            - secretbox:
                keys:
                    - name: key2
                      secret: eTL6e8nl0huvrQ/X/Z2CBFZ/eI6+ht6N9nek9i3ZdyM=
          resources:
            - secrets
---
apiVersion: v1alpha1
kind: KubeServiceAccountConfig
issuer:
    privateKey: |
        -----BEGIN RSA PRIVATE KEY-----
        MIIJKQIBAAKCAgEAvrXXhT/JI6FkLZ7Ikogd+JON+SEknr6mrx/FLXbM+hg9RItl
        spNmhATw3xsg6/tIdJbyOm4rMXFo6MXfT+8OV7Gr2gqUMYLjfZwPARXsYQS/+xrG
        /4yfViEUBHXdenFPGla5Sx4+hC65iyMoDSEaimRlzLyuBwpBQW2CaarbeKfF/Ljn
        U9ESoM//WPC+/kr1L64pseDYH0Ky72/9gk6egnrsqyw6WztqkH7qe3ak8jn85T28
        NbO5VvXQTmE/XKl/xSp8vfElOXP6k4BJGX7QmX/KIGU741aDBk/+eAgDykLiIgR3
        Wa29sJA/F9XYlpMYnpVVRiPvzFSKylv2JvEDwaX080/c9Sdl+rb9t1Hf370fRyZm
        WvOs4jreHWeBmr9kjVBD0wGJXwHb0n1UsrNLark+o95EdhnoS0G10SCQJFXWwynr
        jGVI+34zmlhY+C71gEfxDtdiZ0xq+kPo1QPPOufDQKkGRz5Ou0pcGh33H7eagRaJ
        tC3dwEN4Q9achTiphZL7/2jzFJViXOaHlQhqE+5Z/0Dtp+N5HFqOql/KUKxZxqNP
        /Xkjmqbeioybyu6YW9Y9uioTzKpTfAdJoMi9Ao8xWcmWILor3HbnKSu61DS3R29F
        LHtbyc66rcg1unj0acSeeNK7hubp1tRuHJZUPel1Pf0f+DpPlqdjYYQlafMCAwEA
        AQKCAgADAgfkhc1crtakqDojotqjfrhLiKFKO67nWN9ESKO9AhWH95GNZSkbG0ot
        Sqvp7OxcomYu/mksqMxDIkkpD+0wUZC9/1K3tofIsGXFhPIAfxGuxTeu9NSCiEJc
        5lBYS7c4BCF8tNJpmqRkib5qTpkGO8Ul8Ifne9rsTEI1UR47DfJfz7lzp1Ay5x+b
        ky3VVvCnut3U0hC2lYJlp7ozjEflvkiYqTmWZ3PWfu9LLo41dS1Znu/8Ai9XLB4H
        +R1bDyABHRrF6CrHzYjTO2prvjCjayeQppLGPX69jRTHZzZKwg6iWLhahWoA10BC
        K6ZJ4bIOtkOXt/NioVFlwFjmjlXvzf0a09SDk3PPN/WoCiOjp1Pn5WDIn4VYnewL
        N8UvprdVbKPFUJrHskhkd51DNJyU4au+MmOCfqHmSRwwwsSIB3co64TiX3ucEwdf
        TydmPX1JRHJI5EV4bLQtWZHx01UpMXY2z8GrCff7RqNtSiNKZ1OyCJiEKH6BSMzZ
        +svzjJnFAbGruUkm0p2TYxq2siqc8Pv/4B/lQ+W9Mq7yTpGXxbECXI/Tgc0m5CRK
        yPSaepwEtVblYB7FlvAsm7H14w/pXh0XvjqZXvK8xl/X5tJWTQ2MsLQHslJOoSpI
        UOgQxMEeRfnif974hVxc1PY6Tk4LsMG3snTdbti1EQfkP5zVKQKCAQEA6P6ClkUQ
        J7PiEEx5j2Ji1hQaHOYM7ADjVl7SFa4urRi2Bc/cQnb1odBGISIQyP0633UTd0e+
        AXLSPmFUUK7bGnRSWCOLuwxytrINisukEj1P4FkbQ01CuC1qsM3KjGrm74B+4r4i
        NKZGYicP3sknXrI7GR0ZbMzH0Jy3BcBROmsjOqliPa8zXVe1EsLpJOD/i2ZijUVZ
        YLw/eCEwTkH/8vHE41Nly6mKoUTHOft0sThcZpicgZyZl4gXWm1aXFIO4w6RazfV
        78T4v7c1weJy2i3OljT2ciQUeEdjGRpq+VXEpCRE4PMHLSw2bBSpxU9jZy5DfA8S
        VttXowpiW5o+VwKCAQEA0YqBVZ5Q0pu5HFzfCdBXRBvL4h6kouGKAyBSjEGxRqOk
        xjxVbOg8CZbL167WnapcM8gcYZx9cm18Ou+jdSnRnKs9jOWqjYMQAoENtFzas+kf
        DU7OtEWDJI+bMd3aWexpcdgxzr+mp6lN3t6fsd5WJAxXv94tXhW7HjTDTlv+XIYj
        aBZ+Yxo+5JA6MTHGVfYbVpVJnyh/w5/HuoStShtXlp9jL/dKvzpTEMhXciX3f2Cp
        fcbzeA1v561fltfBbGKXCmGPKV3QOjxcN3z86Fdmil9u4PmoSUdSu9k1lf+R/8WF
        Zxq8OBXWaF8N9YCDRyY03zbu50s1YH0Z2ZhUOq93xQKCAQBMYBmYfr0j9qB1LUxv
        xxWVDXPd4z97IXNkPaLqPnXIgiAw2YlfNDWivG4wsEUGTZQ96dfesuLDAMuQbUFB
        TYA/NMBFaimEwDjeUJGF3OlEnVqQtUTtk+b6DtE5ccwiqWxYOCvf0enOjm7l/94A
        7rl8HjqnKdXKx3n8lVKdjQRTfQlIUnwEsmjJAVY29zOLxkGehYpqur/oqOy5SU/X
        Z2UqUzxyNEVbNJFf+fbAt//xlAMeEorDJf1nIdJd7xi+yJterMjYd64mcdAEsF7r
        1npFsNxWergKhG89WlFOyk0kvIvALq9xedjxYtvYJBHevv5btVuj0CD33eDlbiL9
        2hrzAoIBAQDL9wdYAQfpSd2RJzGQCvW2/VujmnJlfibqTh8sGZHnEcmFkRsSLKis
        KNX4914/EKI5YVOHDF3r8XjYoYU5ueAooWMDcFdo8ie2WEqvwya7s3MfcBOy1GsI
        PqUxkCNIHuCxCWHKPzGIyDtdctR9vc+ZvU35HNqKV5rRl0h5UQCyrXtviV2zN8v6
        jg2m7y2BZVNNH3oPa8uZ70DqZNWNajoDCtjwysU+iRZsIqdEHILiwYOaQ/ugY2wH
        VvLSEOhdiUY+u6IwAPp8hV66QHap7tGIZca3RS0zTzLQWWlYvfIuxuTI7PRDn7YZ
        2FTtIRAoRJ94m69HAyVM69kqvqVWjpCFAoIBAQCZsyUQGhauPvbYnEquLBgp74LL
        aYiWDol7EugO0cM0ZfdXdumvWDR3lGHQoIrzb3M2rfza7YEw7kbE7R/N5Z+781So
        q0rjsizmTpAh/d7GEBpkCgyAxScGkWoJX7f+ZaueQytoz3RIwnXiLfLNAhgPewvH
        HhGvgbXKUlFoQKJYXWqoVteiXH/ChsJrg4Qk7GVUhhcAKa1rLbG7FqjJY0lAjRxI
        brg37CZKmVJ+kKdbtjhCvgcIY0J56danlIlrf6RIpcXU9BYZUUvmzDN6abIVx1bf
        XaE5d5TUysBjn9r5kDdCMv3hgtm1w3woRhcemnISBMBwGvbnNfxtZbFg/W/m
        -----END RSA PRIVATE KEY-----
    issuerURL: https://127.176.96.10:6443
---
apiVersion: v1alpha1
kind: KubeAPIServerConfig
image: registry.k8s.io/kube-apiserver:v1.35.0
---
apiVersion: v1alpha1
kind: KubeControllerManagerConfig
image: registry.k8s.io/kube-controller-manager:v1.35.0
---
apiVersion: v1alpha1
kind: KubeSchedulerConfig
image: registry.k8s.io/kube-scheduler:v1.35.0
config: {}
---
apiVersion: v1alpha1
kind: KubeProxyConfig
image: registry.k8s.io/kube-proxy:v1.35.0
config: {}
---
apiVersion: v1alpha1
kind: KubeFlannelCNIConfig
backendType: vxlan
backendPort: 4789
---
apiVersion: v1alpha1
kind: KubeCoreDNSConfig
enabled: true
---
apiVersion: v1alpha1
kind: LinkAliasConfig
name: primary
selector:
    match: mac(link.permanent_addr) == "02:d9:53:a7:60:49"
---
apiVersion: v1alpha1
kind: Layer2VIPConfig
name: 127.176.96.10
link: primary
