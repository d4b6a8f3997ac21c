version: v1alpha1
debug: false
persist: true
machine:
    type: worker
    token: bq45ou.xsddyrlpg4n3j9bq
    ca:
        crt: LS0tLS1CRUdJTiBDRVJUSUZJQ0FURS0tLS0tCk1JSUJQakNCOGFBREFnRUNBaEJFdnJyVkhwZ1QvUTRaMW84VFJHOVpNQVVHQXl0bGNEQVFNUTR3REFZRFZRUUsKREFWMFlXeHZjekFlRncweU5qRXlNalV5TURFeU1ERmFGdzB6TmpFeU1qSXlNREUzTURGYU1CQXhEakFNQmdOVgpCQW9NQlhSaGJHOXpNQ293QlFZREsyVndBeUVBNHBPeGVhc1NITFg2UFNjSjlFZVdNMUo1b0hYbjJNY3prSzZuCmFIQ2J4V09qWVRCZk1BNEdBMVVkRHdFQi93UUVBd0lDaERBZEJnTlZIU1VFRmpBVUJnZ3JCZ0VGQlFjREFRWUkKS3dZQkJRVUhBd0l3SFFZRFZSME9CQllFRkpUbytxV3QzdHh5dTNydFJKSXBBbFRBajNVc01BOEdBMVVkRXdFQgovd1FGTUFNQkFmOHdCUVlESzJWd0EwRUFCS3ZLcXdQYXl2T3FWRGFLdXEzNHpvc05ZWG8zZ2VtY1pjamRwQWJpCm1hSlNzVmNCeDlZaHRFSDZsOWJNelRmM3UvMkpwNDUxV2xTbnVBZitPNWFsQ2c9PQotLS0tLUVORCBDRVJUSUZJQ0FURS0tLS0tCg==
        key: ""
    certSANs: []
    kubelet:
        image: ghcr.io/siderolabs/kubelet:v1.34.3
        defaultRuntimeSeccompProfileEnabled: true
        nodeIP:
            validSubnets:
                - 127.98.160.0/20
        disableManifestsDirectory: true
    network: {}
    install:
        disk: /dev/vda
        image: 127.98.169.1:18080/nocloud-installer/ce4c980550dd2ab1b17bbf2b08801c7eb59418eafe8f279833297925d67c7515:v1.12.6
        wipe: false
        grubUseUKICmdline: true
    features:
        diskQuotaSupport: true
        kubePrism:
            enabled: true
            port: 7445
        hostDNS:
            enabled: true
            forwardKubeDNSToHost: true
cluster:
    id: sh-ulB-GpH1Ehm3-1H8w7ts37QMMyZqeUiCaF1jNW4o=
    secret: FyBZGdwzODphlw6z0tY/ey0cHM/ZsVRO1SVNHIqnNwQ=
    controlPlane:
        endpoint: https://127.98.160.10:6443
    clusterName: prod
    network:
        dnsDomain: cluster.local
        podSubnets:
            - 10.244.0.0/16
        serviceSubnets:
            - 10.96.0.0/12
    token: i8fcgn.oas9mytex4tzfucb
    ca:
        crt: LS0tLS1CRUdJTiBDRVJUSUZJQ0FURS0tLS0tCk1JSUJpekNDQVRDZ0F3SUJBZ0lSQUk4WFdFMEhvQVdZVkxyTlN4MExvdTh3Q2dZSUtvWkl6ajBFQXdJd0ZURVQKTUJFR0ExVUVDZ3dLYTNWaVpYSnVaWFJsY3pBZUZ3MHlOakV5TWpVeU1ERXlNREJhRncwek5qRXlNakl5TURFMwpNREJhTUJVeEV6QVJCZ05WQkFvTUNtdDFZbVZ5Ym1WMFpYTXdXVEFUQmdjcWhrak9QUUlCQmdncWhrak9QUU1CCkJ3TkNBQVE2N0NYc3BsU0NiWThzKzM4dmdtK3BuN0hLV2xueDRzUldzelpJc3JNQ0tkY3dGOFBDN1UwUU9NZW8KbmtMZEpKcDJQWENUREFUMTdpMjBoZGVnT3lCVG8yRXdYekFPQmdOVkhROEJBZjhFQkFNQ0FvUXdIUVlEVlIwbApCQll3RkFZSUt3WUJCUVVIQXdFR0NDc0dBUVVGQndNQ01CMEdBMVVkRGdRV0JCUXgyVytST0NxZnpkN0pGUUtIClVFejhFalB0NGpBUEJnTlZIUk1CQWY4RUJUQURBUUgvTUFvR0NDcUdTTTQ5QkFNQ0Ewa0FNRVlDSVFDd05NRGQKc0JjTEpXdmFGZ1YxdU43TkVrRXF4VG4xdzB6aDVHN2Z0L1BmWFFJaEFQUFpiQzRrY2doaXVBSTN4TDRVcHNlKwpiaUh2Q2FwY1dTdXZtU2p2YUgzMQotLS0tLUVORCBDRVJUSUZJQ0FURS0tLS0tCg==
        key: ""
    discovery:
        enabled: true
        registries:
            kubernetes:
                disabled: true
            service: {}
---
apiVersion: v1alpha1
kind: HostnameConfig
hostname: w-2
