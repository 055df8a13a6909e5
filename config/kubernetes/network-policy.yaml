apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: inhouse-no-egress
spec:
  podSelector:
    matchLabels: { app.kubernetes.io/part-of: inhouse }
  policyTypes: [Egress]
  egress: [] # for Redis or an upstream, add a rule for it and one for DNS
