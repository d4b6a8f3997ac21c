version: v1alpha1
debug: false
persist: true
machine:
    type: worker
    token: znn0e4.z7q87swjk05rnvlm
    ca:
        crt: LS0tLS1CRUdJTiBDRVJUSUZJQ0FURS0tLS0tCk1JSUJQekNCOHFBREFnRUNBaEVBdG9JVmNXVjltTjEzS21wcitFZE9SREFGQmdNclpYQXdFREVPTUF3R0ExVUUKQ2hNRmRHRnNiM013SGhjTk1qWXhNakkxTWpBeE5qQTVXaGNOTXpZeE1qSXlNakF4TmpBNVdqQVFNUTR3REFZRApWUVFLRXdWMFlXeHZjekFxTUFVR0F5dGxjQU1oQU5rRmREaFNYYlMvNUpodWhYdjRERTJ3TFNMSldmYWFSOW1FCldTbjVIeXFqbzJFd1h6QU9CZ05WSFE4QkFmOEVCQU1DQW9Rd0hRWURWUjBsQkJZd0ZBWUlLd1lCQlFVSEF3RUcKQ0NzR0FRVUZCd01DTUE4R0ExVWRFd0VCL3dRRk1BTUJBZjh3SFFZRFZSME9CQllFRkpDSHRyWnBVN0I0Z3REVgp1MWRxU1lSTWtkWjNNQVVHQXl0bGNBTkJBQ0xQWU1CSE9kTWhDVG0xdm9YL2RIMXZSMWRyUTl5Z2RMN0JqTlRnCmdhWEp5eEFrcXRLRkduTXlaWm90dER5RVEwckdpREo0NS8rNW5xYjRKeG1JRUFBPQotLS0tLUVORCBDRVJUSUZJQ0FURS0tLS0tCg==
        key: ""
    certSANs: []
    kubelet:
        image: ghcr.io/siderolabs/kubelet:v1.33.4
        defaultRuntimeSeccompProfileEnabled: true
        nodeIP:
            validSubnets:
                - 127.170.208.0/20
        disableManifestsDirectory: true
    network: {}
    install:
        disk: /dev/sdb
        image: 127.170.217.1:18080/metal-installer/70d243b7e2cbe699e4db5e73356a2add6b4bb8e34eadba9db22c823110e79099:v1.12.6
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
    id: UpdWtfs1_sx8zpZ2mAYHUHQxLtwVO4d_jJqr4hNMgxU=
    secret: fLHqXgOLho+piulKjh9WS4RqVWduzCUVE2Yq3pT+U6w=
    controlPlane:
        endpoint: https://127.170.208.10:6443
    clusterName: prod
    network:
        dnsDomain: cluster.local
        podSubnets:
            - 10.244.0.0/16
        serviceSubnets:
            - 10.96.0.0/12
    token: rv8v3f.8grpn5xxswcwzmo9
    ca:
        crt: LS0tLS1CRUdJTiBDRVJUSUZJQ0FURS0tLS0tCk1JSUJpakNDQVRDZ0F3SUJBZ0lSQU5EdlJyOTRzNGNrV3RUUEJVQ3pMREF3Q2dZSUtvWkl6ajBFQXdJd0ZURVQKTUJFR0ExVUVDaE1LYTNWaVpYSnVaWFJsY3pBZUZ3MHlOakV5TWpVeU1ERTJNRGxhRncwek5qRXlNakl5TURFMgpNRGxhTUJVeEV6QVJCZ05WQkFvVENtdDFZbVZ5Ym1WMFpYTXdXVEFUQmdjcWhrak9QUUlCQmdncWhrak9QUU1CCkJ3TkNBQVFGUnVKanFpZ2ZQT3htWVdlTHpPcjNXQTZxUjUycEZsSWNQaDFxcVFvQnplUnhQV2hDNVZ6blpoL3oKalo3d2x1WlR3cW5vb2JBWVc3NFUvU0RsbGFvem8yRXdYekFPQmdOVkhROEJBZjhFQkFNQ0FvUXdIUVlEVlIwbApCQll3RkFZSUt3WUJCUVVIQXdFR0NDc0dBUVVGQndNQ01BOEdBMVVkRXdFQi93UUZNQU1CQWY4d0hRWURWUjBPCkJCWUVGUFlVTUhheXNuS1ZnS3h3cmo4MWxxellTS01iTUFvR0NDcUdTTTQ5QkFNQ0EwZ0FNRVVDSUI3Ti9DSUYKSllSL2VNVUd4MW5GRnM1R0FTT2syaVhRaXFSb3JndTAvbkFDQWlFQXh4cmQxR3ZQYnhJVXk5QWkwSGpwSnkvMgpaUHVIWHhIZWtDNDFyWnJEeVFNPQotLS0tLUVORCBDRVJUSUZJQ0FURS0tLS0tCg==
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
    match: mac(link.permanent_addr) == "bc:24:11:6f:65:15"
---
apiVersion: v1alpha1
kind: LinkConfig
name: primary
up: true
addresses:
    - address: 127.170.208.101/20
routes:
    - gateway: 127.170.208.1
