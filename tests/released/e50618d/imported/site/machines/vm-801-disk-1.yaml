version: v1alpha1
debug: false
persist: true
machine:
    type: worker
    token: 1a18fn.761uq1xr4ohfbqhl
    ca:
        crt: LS0tLS1CRUdJTiBDRVJUSUZJQ0FURS0tLS0tCk1JSUJQakNCOGFBREFnRUNBaEFUVXVwRjJraHh3UzZXem8vT2I3S3BNQVVHQXl0bGNEQVFNUTR3REFZRFZRUUsKRXdWMFlXeHZjekFlRncweU5qRXlNalV5TURFMk1qUmFGdzB6TmpFeU1qSXlNREUyTWpSYU1CQXhEakFNQmdOVgpCQW9UQlhSaGJHOXpNQ293QlFZREsyVndBeUVBSWh0Um1vNGJEYzErdFl3R0x6bDBKYUhubi9Jc2VFd1k1bUJUCjJsTXFQWldqWVRCZk1BNEdBMVVkRHdFQi93UUVBd0lDaERBZEJnTlZIU1VFRmpBVUJnZ3JCZ0VGQlFjREFRWUkKS3dZQkJRVUhBd0l3RHdZRFZSMFRBUUgvQkFVd0F3RUIvekFkQmdOVkhRNEVGZ1FVT0JVcDhYYklkbG8wdG5FbQp3Q29nOHp2ZnJJVXdCUVlESzJWd0EwRUFZZ25TSHZyWEF1U1V4V1EwWFBVNGRHOWJxTzQ0d0Vva1JoeUFvVnNyClNqU0pVcGRTckpnOG8vaFBkL3h1M3RWZ1NZYzRZNWdsc29VbU5KWVEvVFArQ0E9PQotLS0tLUVORCBDRVJUSUZJQ0FURS0tLS0tCg==
        key: ""
    certSANs: []
    kubelet:
        image: ghcr.io/siderolabs/kubelet:v1.33.4
        defaultRuntimeSeccompProfileEnabled: true
        nodeIP:
            validSubnets:
                - 127.236.64.0/20
        disableManifestsDirectory: true
    network: {}
    install:
        disk: /dev/sdb
        image: 127.236.73.1:18080/metal-installer/70d243b7e2cbe699e4db5e73356a2add6b4bb8e34eadba9db22c823110e79099:v1.12.6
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
    id: _22EoygyE772gtZwi440QWsl_hcUwwmikuwznYNTVIY=
    secret: hw1VvFOIWjhYp2ghDRlhjdIIlXjn7CxeZfvIwrz9vz8=
    controlPlane:
        endpoint: https://127.236.64.10:6443
    clusterName: prod
    network:
        dnsDomain: cluster.local
        podSubnets:
            - 10.244.0.0/16
        serviceSubnets:
            - 10.96.0.0/12
    token: xvz9db.dcmx7f7vn48fzpdr
    ca:
        crt: LS0tLS1CRUdJTiBDRVJUSUZJQ0FURS0tLS0tCk1JSUJpakNDQVMrZ0F3SUJBZ0lRU2ZZczhNMFRLekRQOVd4Qk85ZTBKREFLQmdncWhrak9QUVFEQWpBVk1STXcKRVFZRFZRUUtFd3ByZFdKbGNtNWxkR1Z6TUI0WERUSTJNVEl5TlRJd01UWXlORm9YRFRNMk1USXlNakl3TVRZeQpORm93RlRFVE1CRUdBMVVFQ2hNS2EzVmlaWEp1WlhSbGN6QlpNQk1HQnlxR1NNNDlBZ0VHQ0NxR1NNNDlBd0VICkEwSUFCQVJiU0pNeTlwWHhTVnNMenhVY0lxQjFsckh4UXVYczJwSGIwSFRhNitvcUhodG9meHRSNVhPY2pnYnUKZi9nRUdySThYd2hnaWpaSGZoOEZRb3d3MytTallUQmZNQTRHQTFVZER3RUIvd1FFQXdJQ2hEQWRCZ05WSFNVRQpGakFVQmdnckJnRUZCUWNEQVFZSUt3WUJCUVVIQXdJd0R3WURWUjBUQVFIL0JBVXdBd0VCL3pBZEJnTlZIUTRFCkZnUVVmalZ2QlhZYmR3VlRlbFdDbGJaeUxHL0RYdDB3Q2dZSUtvWkl6ajBFQXdJRFNRQXdSZ0loQUp0SUlvYWIKVEJLN0RmZ3BJem0rbDR0TG52V29Hb1R2NzZzem1SL3RGUWw4QWlFQW9iQlJNSWo1Q2J3RnlJLzhBcjlhTm5FWAorMDlBamg5SEQ4UkhWMGJYb1BRPQotLS0tLUVORCBDRVJUSUZJQ0FURS0tLS0tCg==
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
hostname: talos-b16-3c8
---
apiVersion: v1alpha1
kind: LinkAliasConfig
name: primary
selector:
    match: mac(link.permanent_addr) == "bc:24:11:66:b9:83"
---
apiVersion: v1alpha1
kind: LinkConfig
name: primary
up: true
addresses:
    - address: 127.236.64.101/20
routes:
    - gateway: 127.236.64.1
