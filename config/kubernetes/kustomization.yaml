apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [deployment.yaml, service.yaml, network-policy.yaml]
labels:
  - pairs: { app.kubernetes.io/name: inhouse }
    includeSelectors: true
images:
  - name: inhouse
    newName: inhouse # your registry's name for the image
    newTag: 0.1.0
