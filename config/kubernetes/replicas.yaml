apiVersion: apps/v1
kind: Deployment
metadata:
  name: inhouse-replicas
spec:
  # These keep no data. Before you raise this, put INHOUSE_STATE_URL (a Redis) in the secret and
  # open the network policy to it. Otherwise each pod keeps its own stored responses and rate counts.
  replicas: 0
  strategy:
    rollingUpdate: { maxUnavailable: 0, maxSurge: 1 }
  selector:
    matchLabels: { app.kubernetes.io/name: inhouse-replicas }
  template:
    metadata:
      labels: { app.kubernetes.io/name: inhouse-replicas, app.kubernetes.io/part-of: inhouse }
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      terminationGracePeriodSeconds: 45 # the pause below, shutdown_grace, and some to spare
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        fsGroup: 10001
        seccompProfile: { type: RuntimeDefault }
      initContainers:
        - name: import
          image: inhouse
          args: [import, /kit/kit.tar]
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          resources:
            requests: { cpu: 500m, memory: 256Mi }
            limits: { memory: 512Mi }
          volumeMounts:
            - { name: kit, mountPath: /kit, readOnly: true }
            - { name: store, mountPath: /var/lib/inhouse }
      containers:
        - name: inhouse
          image: inhouse
          envFrom:
            - secretRef: { name: inhouse } # INHOUSE_API_KEY, and any other setting
          ports:
            - { name: http, containerPort: 8000 }
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          resources: # threads and the KV pool are sized from these limits
            requests: { cpu: "4", memory: 4Gi }
            limits: { cpu: "4", memory: 4Gi }
          startupProbe:
            httpGet: { path: /health, port: http }
            periodSeconds: 5
            failureThreshold: 120
          readinessProbe:
            httpGet: { path: /health, port: http }
            periodSeconds: 5
            timeoutSeconds: 3
          livenessProbe:
            httpGet: { path: /health, port: http }
            periodSeconds: 20
            timeoutSeconds: 5
          lifecycle:
            preStop: # until the Service has stopped sending requests here
              exec: { command: [sleep, "5"] }
          volumeMounts:
            - { name: store, mountPath: /var/lib/inhouse, readOnly: true }
            - { name: cache, mountPath: /var/cache/inhouse }
      volumes:
        - name: kit
          persistentVolumeClaim: { claimName: inhouse-kit, readOnly: true }
        - name: store
          emptyDir: {}
        - name: cache # quantised weights. With a volume claim here, a new pod starts faster too
          emptyDir: {}
