apiVersion: v1
kind: Service
metadata:
  name: inhouse
spec:
  selector: { app.kubernetes.io/part-of: inhouse }
  ports:
    - { name: http, port: 8000, targetPort: http }
