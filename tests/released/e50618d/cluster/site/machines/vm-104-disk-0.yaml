version: v1alpha1
debug: false
persist: true
machine:
    type: worker
    token: 987p7k.11m4nlczhpmhlsn4
    ca:
        crt: LS0tLS1CRUdJTiBDRVJUSUZJQ0FURS0tLS0tCk1JSUJQekNCOHFBREFnRUNBaEVBLytSbmtVd3BBV1RlZENhS1VIaHRHakFGQmdNclpYQXdFREVPTUF3R0ExVUUKQ2d3RmRHRnNiM013SGhjTk1qWXhNakkxTWpBeE1EUTFXaGNOTXpZeE1qSXlNakF4TlRRMVdqQVFNUTR3REFZRApWUVFLREFWMFlXeHZjekFxTUFVR0F5dGxjQU1oQU9VRkl4bzdaVEFvVmZUNFBwOTZiYSs5K3hVZnE0bmJ4SUovCjNrUGFiMGY4bzJFd1h6QU9CZ05WSFE4QkFmOEVCQU1DQW9Rd0hRWURWUjBsQkJZd0ZBWUlLd1lCQlFVSEF3RUcKQ0NzR0FRVUZCd01DTUIwR0ExVWREZ1FXQkJTSUpkd2pPWkkvOS8yWjl4V3YxTWlmTkJ1UGJUQVBCZ05WSFJNQgpBZjhFQlRBREFRSC9NQVVHQXl0bGNBTkJBSDgxUnRXQmxkbzV5YStpRFhHcGIvaUZZbGNlWU96ZnFNdmF6WEZaCmlwZ2tkUE1SbTNqTnV5bXFHTGxJcXVYTUZackxmYmc3VWRBWVBUd1JZVXl0SFFNPQotLS0tLUVORCBDRVJUSUZJQ0FURS0tLS0tCg==
        key: ""
    certSANs:
        - k8s.example.com
    kubelet:
        image: ghcr.io/siderolabs/kubelet:v1.34.3
        defaultRuntimeSeccompProfileEnabled: true
        disableManifestsDirectory: true
    network: {}
    install:
        disk: /dev/vda
        image: 127.27.249.1:18080/nocloud-installer/b9e8097537031439ca39168c607e81a552cec5340d89576da13c56bf19f8c7b1:v1.12.6
        wipe: false
        grubUseUKICmdline: true
    sysctls:
        fs.inotify.max_user_watches: "4096"
        net.core.somaxconn: "4096"
    features:
        diskQuotaSupport: true
        kubePrism:
            enabled: true
            port: 7445
        hostDNS:
            enabled: true
            forwardKubeDNSToHost: true
cluster:
    id: aFFmQTuksDiuGkOzxdLnobxdhQFwM0Rw7j5jERq8JSU=
    secret: q2SNZFlsfzJbAPMzCdvlfkTa4nHnPCT5ENEAPC5NFmA=
    controlPlane:
        endpoint: https://127.27.240.10:6443
    clusterName: prod
    network:
        dnsDomain: prod.local
        podSubnets:
            - 10.64.0.0/16
        serviceSubnets:
            - 10.65.0.0/16
    token: vlz2o8.myq6lfhkzr6h6tup
    ca:
        crt: LS0tLS1CRUdJTiBDRVJUSUZJQ0FURS0tLS0tCk1JSUJpekNDQVRDZ0F3SUJBZ0lSQUpEVWxLQ2Q3TG1SVkgrZU56VjZVQk13Q2dZSUtvWkl6ajBFQXdJd0ZURVQKTUJFR0ExVUVDZ3dLYTNWaVpYSnVaWFJsY3pBZUZ3MHlOakV5TWpVeU1ERXdORFJhRncwek5qRXlNakl5TURFMQpORFJhTUJVeEV6QVJCZ05WQkFvTUNtdDFZbVZ5Ym1WMFpYTXdXVEFUQmdjcWhrak9QUUlCQmdncWhrak9QUU1CCkJ3TkNBQVJGSWM3bURFT2ZZSXM2VWw0S200Nk9kZ2hoTCtrdUdIaWh6c24xdjFvME9ZZVFSbTZ1bGdMQVdzZk4KL2YzejJMb1FwT1hRTzFPRFE5Tk1BMi9id1hnem8yRXdYekFPQmdOVkhROEJBZjhFQkFNQ0FvUXdIUVlEVlIwbApCQll3RkFZSUt3WUJCUVVIQXdFR0NDc0dBUVVGQndNQ01CMEdBMVVkRGdRV0JCUy9SaENScXpKd2xWcnNJK29VCnNZOGhtdkl1VGpBUEJnTlZIUk1CQWY4RUJUQURBUUgvTUFvR0NDcUdTTTQ5QkFNQ0Ewa0FNRVlDSVFDdmVDNC8KMEptMkl0NlZHVk9rUE1POU5zK0pMNTdJVTA2MWtZNEF2YzhMNEFJaEFMa1djQURRRll2RWxFTGRPczlTSG4zdAo2M29iaEpxZG9uaktvcTBEY3RTbgotLS0tLUVORCBDRVJUSUZJQ0FURS0tLS0tCg==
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
---
apiVersion: v1alpha1
kind: ResolverConfig
nameservers:
    - address: 127.27.240.53
searchDomains:
    domains:
        - example.com
