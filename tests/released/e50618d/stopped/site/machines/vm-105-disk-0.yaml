version: v1alpha1
debug: false
persist: true
machine:
    type: worker
    token: bx6w1u.17rglnyykk8a7n5n
    ca:
        crt: LS0tLS1CRUdJTiBDRVJUSUZJQ0FURS0tLS0tCk1JSUJQakNCOGFBREFnRUNBaEJKS2VmQm1yMENxUFpoWGdiR3U2c1ZNQVVHQXl0bGNEQVFNUTR3REFZRFZRUUsKREFWMFlXeHZjekFlRncweU5qRXlNalV5TURFeE5ETmFGdzB6TmpFeU1qSXlNREUyTkROYU1CQXhEakFNQmdOVgpCQW9NQlhSaGJHOXpNQ293QlFZREsyVndBeUVBbUl6amFId0tDajNVYUtzeHY3ZytMZDR1ZGVkZ1dNYUJ1clhxCjBDQ3pPaytqWVRCZk1BNEdBMVVkRHdFQi93UUVBd0lDaERBZEJnTlZIU1VFRmpBVUJnZ3JCZ0VGQlFjREFRWUkKS3dZQkJRVUhBd0l3SFFZRFZSME9CQllFRktzWFo2dHB0MUgrUUZraFJ6T0d4TzBmZEpSUk1BOEdBMVVkRXdFQgovd1FGTUFNQkFmOHdCUVlESzJWd0EwRUFyRW1LMlVqekFicmJSeFRkUThTOFJtb1MxY0tKbEtsOUQ2b09SR1FDCmNQR1dKUVNISEZnYWR5TU15MkpJNFFLS0daQ0x3MTdNeDNlNC9GanFZYmZnQ0E9PQotLS0tLUVORCBDRVJUSUZJQ0FURS0tLS0tCg==
        key: ""
    certSANs: []
    kubelet:
        image: ghcr.io/siderolabs/kubelet:v1.34.3
        defaultRuntimeSeccompProfileEnabled: true
        nodeIP:
            validSubnets:
                - 127.107.128.0/20
        disableManifestsDirectory: true
    network: {}
    install:
        disk: /dev/vda
        image: 127.107.137.1:18080/nocloud-installer/ce4c980550dd2ab1b17bbf2b08801c7eb59418eafe8f279833297925d67c7515:v1.12.6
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
    id: 9QoOJ5Z5u3Sfi2oJt6W7jG0Zqsr54N8op_PU-tDjOE8=
    secret: JFUEV+WMHXZbq0eGpUBVAGk8Cca/zWHdg8xUdN4Q4rA=
    controlPlane:
        endpoint: https://127.107.128.10:6443
    clusterName: prod
    network:
        dnsDomain: cluster.local
        podSubnets:
            - 10.244.0.0/16
        serviceSubnets:
            - 10.96.0.0/12
    token: jrrdve.6uh54w6448155y3e
    ca:
        crt: LS0tLS1CRUdJTiBDRVJUSUZJQ0FURS0tLS0tCk1JSUJpekNDQVRDZ0F3SUJBZ0lSQUt2cnV2Z1VXVEV0WnVkRkRQUXRHSTB3Q2dZSUtvWkl6ajBFQXdJd0ZURVQKTUJFR0ExVUVDZ3dLYTNWaVpYSnVaWFJsY3pBZUZ3MHlOakV5TWpVeU1ERXhOREZhRncwek5qRXlNakl5TURFMgpOREZhTUJVeEV6QVJCZ05WQkFvTUNtdDFZbVZ5Ym1WMFpYTXdXVEFUQmdjcWhrak9QUUlCQmdncWhrak9QUU1CCkJ3TkNBQVRCa1NEN3BSTElWTFNCNjNqTGs3Z1ZUaUU3dTl5MmNLRnNxemZUVDNYT1R3ZjR2eW9uZ1FhUjZGVG0KVDNLamwzS0x2QzdKbm9iQ0FlN0RuTU1kYUNMbW8yRXdYekFPQmdOVkhROEJBZjhFQkFNQ0FvUXdIUVlEVlIwbApCQll3RkFZSUt3WUJCUVVIQXdFR0NDc0dBUVVGQndNQ01CMEdBMVVkRGdRV0JCUmJ3ZTV4Ym5nVU03SWREVW1oCmtYU3pYMUpGelRBUEJnTlZIUk1CQWY4RUJUQURBUUgvTUFvR0NDcUdTTTQ5QkFNQ0Ewa0FNRVlDSVFESXpJTmIKSnhZM1lGMWVMUUFUSy9EMUFxL2JQdkVCek5SQ0txcmtsRHhza2dJaEFKeXFqSXRuNkFveGFEdjFINjZUa2hqNwpKdExuNEM4MmpLUlZoaUxEVm5OVgotLS0tLUVORCBDRVJUSUZJQ0FURS0tLS0tCg==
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
