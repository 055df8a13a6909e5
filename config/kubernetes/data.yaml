# Files, batches, vector stores and conversations: their volume, and the way to the pod that has it.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: inhouse-data
spec:
  accessModes: [ReadWriteOnce]
  resources:
    requests: { storage: 50Gi }
---
apiVersion: v1
kind: Service
metadata:
  name: inhouse-data
spec:
  selector: { app.kubernetes.io/name: inhouse }
  ports:
    - { name: http, port: 8000, targetPort: http }
