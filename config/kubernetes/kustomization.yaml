apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - deployment.yaml
  - replicas.yaml
  - service.yaml
  - data.yaml
  - ingress.yaml
  - network-policy.yaml
labels:
  - pairs: { app.kubernetes.io/part-of: inhouse }
images:
  - name: inhouse
    newName: inhouse # your registry's name for the image
    newTag: 0.1.0
