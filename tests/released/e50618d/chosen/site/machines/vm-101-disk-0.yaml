version: v1alpha1
debug: false
persist: true
machine:
    type: worker
    token: 546ah2.73msvrihygka9yxi
    ca:
        crt: LS0tLS1CRUdJTiBDRVJUSUZJQ0FURS0tLS0tCk1JSUJQekNCOHFBREFnRUNBaEVBNmI1blEwODNDRW9OWHNOd0ZIQTl1REFGQmdNclpYQXdFREVPTUF3R0ExVUUKQ2d3RmRHRnNiM013SGhjTk1qWXhNakkxTWpBeE1qVTJXaGNOTXpZeE1qSXlNakF4TnpVMldqQVFNUTR3REFZRApWUVFLREFWMFlXeHZjekFxTUFVR0F5dGxjQU1oQU40SlZpR1hSNyt3a2hNelJyY1oyVFo5TmVmRkNqamR0MEhOCk1CYXJtSUkrbzJFd1h6QU9CZ05WSFE4QkFmOEVCQU1DQW9Rd0hRWURWUjBsQkJZd0ZBWUlLd1lCQlFVSEF3RUcKQ0NzR0FRVUZCd01DTUIwR0ExVWREZ1FXQkJUQXpJNS9za2lnV2VBYTFKZTlpbGgrcGwvRGpqQVBCZ05WSFJNQgpBZjhFQlRBREFRSC9NQVVHQXl0bGNBTkJBSythaGFjT0FNM09TNVl6bm1GRmZ6L1ltWTUxaUJ6UHNaWERRQkl5ClFmanY2b3hlcU1BU2pURkU0Q01TSGlPd1lMNmcrRlErWDdUekFmYW1FZUhaa0F3PQotLS0tLUVORCBDRVJUSUZJQ0FURS0tLS0tCg==
        key: ""
    certSANs: []
    kubelet:
        image: ghcr.io/siderolabs/kubelet:v1.34.3
        defaultRuntimeSeccompProfileEnabled: true
        nodeIP:
            validSubnets:
                - 127.99.224.0/20
        disableManifestsDirectory: true
    install:
        disk: /dev/vda
        image: 127.99.233.1:18080/nocloud-installer/ce4c980550dd2ab1b17bbf2b08801c7eb59418eafe8f279833297925d67c7515:v1.13.4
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
    id: eTsKPdUbXP1hLKMiB-YqMxytgQDHtURVSEqWT0RqjR8=
    secret: BviNdY6GpLAM6uQIgl/cePhF6yyqciP3mhi1WaUutcE=
    controlPlane:
        endpoint: https://127.99.224.10:6443
    clusterName: prod
    network:
        dnsDomain: cluster.local
        podSubnets:
            - 10.244.0.0/16
        serviceSubnets:
            - 10.96.0.0/12
    token: 98noe6.yb8vovzkjraf5n1q
    ca:
        crt: LS0tLS1CRUdJTiBDRVJUSUZJQ0FURS0tLS0tCk1JSUJpVENDQVMrZ0F3SUJBZ0lRTmVpR0djMHB5K1Z6cGpsbGlkSWpUVEFLQmdncWhrak9QUVFEQWpBVk1STXcKRVFZRFZRUUtEQXByZFdKbGNtNWxkR1Z6TUI0WERUSTJNVEl5TlRJd01USTFNMW9YRFRNMk1USXlNakl3TVRjMQpNMW93RlRFVE1CRUdBMVVFQ2d3S2EzVmlaWEp1WlhSbGN6QlpNQk1HQnlxR1NNNDlBZ0VHQ0NxR1NNNDlBd0VICkEwSUFCQ1paY1dPY081RDlLcEJzTkJoYWltaXpkdVFTTElZSU9Rc0JHVzVtZFRiOTVoYVJDd1NVOFo1VXlEVXcKT0RCbWpCbUJiVVNPaEZOS3dKSUtwZkVnWFFXallUQmZNQTRHQTFVZER3RUIvd1FFQXdJQ2hEQWRCZ05WSFNVRQpGakFVQmdnckJnRUZCUWNEQVFZSUt3WUJCUVVIQXdJd0hRWURWUjBPQkJZRUZPMGxzeG5Jb3hkMERsaG40RHp0Ci9mNXB2TnRNTUE4R0ExVWRFd0VCL3dRRk1BTUJBZjh3Q2dZSUtvWkl6ajBFQXdJRFNBQXdSUUlnS1pvRVVPRXoKTEkvOVcwbTNOM1ZCOW04d21oUUlpUEZ6ZjlyTGVSQzM5aE1DSVFEdXBra2htSVlDeWR5c0hkYnJ6R3ROL01vdApJTCtIeStUWnFXckk3TzE5U0E9PQotLS0tLUVORCBDRVJUSUZJQ0FURS0tLS0tCg==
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
hostname: w-1
