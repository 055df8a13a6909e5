# Give it your host and TLS. Have your controller take bodies of 513 MiB, and buffer nothing.
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata:
  name: inhouse
spec:
  rules:
    - host: inhouse.example
      http:
        paths:
          - path: /v1/files
            pathType: Prefix
            backend: { service: { name: inhouse-data, port: { name: http } } }
          - path: /v1/uploads
            pathType: Prefix
            backend: { service: { name: inhouse-data, port: { name: http } } }
          - path: /v1/batches
            pathType: Prefix
            backend: { service: { name: inhouse-data, port: { name: http } } }
          - path: /v1/vector_stores
            pathType: Prefix
            backend: { service: { name: inhouse-data, port: { name: http } } }
          - path: /v1/conversations
            pathType: Prefix
            backend: { service: { name: inhouse-data, port: { name: http } } }
          - path: /
            pathType: Prefix
            backend: { service: { name: inhouse, port: { name: http } } }
