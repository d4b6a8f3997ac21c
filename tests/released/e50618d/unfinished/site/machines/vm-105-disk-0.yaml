version: v1alpha1
debug: false
persist: true
machine:
    type: worker
    token: slcczc.twivnp62tsntvmwq
    ca:
        crt: LS0tLS1CRUdJTiBDRVJUSUZJQ0FURS0tLS0tCk1JSUJQakNCOGFBREFnRUNBaEE2QzM4TXVXRTJTdUNKd0tWYzJuZUpNQVVHQXl0bGNEQVFNUTR3REFZRFZRUUsKREFWMFlXeHZjekFlRncweU5qRXlNalV5TURFeU1qVmFGdzB6TmpFeU1qSXlNREUzTWpWYU1CQXhEakFNQmdOVgpCQW9NQlhSaGJHOXpNQ293QlFZREsyVndBeUVBOUVtbEY4cVJJNDlGOEk5MUpURWZrc0picEFWNmdoSWJZWTg4CmQ5eklhc21qWVRCZk1BNEdBMVVkRHdFQi93UUVBd0lDaERBZEJnTlZIU1VFRmpBVUJnZ3JCZ0VGQlFjREFRWUkKS3dZQkJRVUhBd0l3SFFZRFZSME9CQllFRk0xVjBrVHlnbnlCeXRKeDVqUVhrdWRUZlhNb01BOEdBMVVkRXdFQgovd1FGTUFNQkFmOHdCUVlESzJWd0EwRUE1b0JPOERpTlEwZG4vcllEWDl0WnJXTUk3WlZKREFlQ3hEZUtGRHEwCmlFaDl6Wml0a2N0WFJEakc4QjI3enJsUGNDOEROQlhyVjhLQlZCa05jRjZSQ0E9PQotLS0tLUVORCBDRVJUSUZJQ0FURS0tLS0tCg==
        key: ""
    certSANs: []
    kubelet:
        image: ghcr.io/siderolabs/kubelet:v1.34.3
        defaultRuntimeSeccompProfileEnabled: true
        nodeIP:
            validSubnets:
                - 127.155.16.0/20
        disableManifestsDirectory: true
    network: {}
    install:
        disk: /dev/vda
        image: 127.155.25.1:18080/nocloud-installer/ce4c980550dd2ab1b17bbf2b08801c7eb59418eafe8f279833297925d67c7515:v1.12.6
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
    id: Cir7_GjObPFUpgIYPr8JImOdc6tSpNLXsSl7FE7s75g=
    secret: HnjDOIQ5vSlrcel+0et0mCn8i5WExofek6hGdbIhwa8=
    controlPlane:
        endpoint: https://127.155.16.10:6443
    clusterName: prod
    network:
        dnsDomain: cluster.local
        podSubnets:
            - 10.244.0.0/16
        serviceSubnets:
            - 10.96.0.0/12
    token: 7whkw3.uf3psr2y1yzlk56w
    ca:
        crt: LS0tLS1CRUdJTiBDRVJUSUZJQ0FURS0tLS0tCk1JSUJpVENDQVRDZ0F3SUJBZ0lSQU5nUDFVTFNVZlI1U1gvZ0xhRi9VKzh3Q2dZSUtvWkl6ajBFQXdJd0ZURVQKTUJFR0ExVUVDZ3dLYTNWaVpYSnVaWFJsY3pBZUZ3MHlOakV5TWpVeU1ERXlNalJhRncwek5qRXlNakl5TURFMwpNalJhTUJVeEV6QVJCZ05WQkFvTUNtdDFZbVZ5Ym1WMFpYTXdXVEFUQmdjcWhrak9QUUlCQmdncWhrak9QUU1CCkJ3TkNBQVN4TFdKeXIzTGMvWlFGYlFHVHVNUldVenlmOUJGMWFHU0dtTjFFaXNoRVhCaUR3Z1lFeldNeTBQOXAKQVJod1YxK2pJbTBGMGlvY1NBdzA0NU52bnNXTW8yRXdYekFPQmdOVkhROEJBZjhFQkFNQ0FvUXdIUVlEVlIwbApCQll3RkFZSUt3WUJCUVVIQXdFR0NDc0dBUVVGQndNQ01CMEdBMVVkRGdRV0JCUituYnJnV0NCU1ZLcE15MDdFClJXR09QUnNQNERBUEJnTlZIUk1CQWY4RUJUQURBUUgvTUFvR0NDcUdTTTQ5QkFNQ0EwY0FNRVFDSUhRQ2g4b2oKclNGclpKOXFydExNRmZHUEhMYVZVYnd1Rm5CcTZDejFrTWwxQWlBTElQNWNXeUFWcERwMHl6VzBva3hyRlVLSgpIKzJhSDRxaFVNc05lcmZkOWc9PQotLS0tLUVORCBDRVJUSUZJQ0FURS0tLS0tCg==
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
hostname: w-3
