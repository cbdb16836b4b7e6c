# Two workers. Build the image from the Dockerfile and push it to your registry, set the brokers
# below, and make the secret first:
#   kubectl create secret generic spile --from-literal=SPILE_CLUSTER_KEY=... \
#     --from-literal=SPILE_REST_ADMIN_USERS=admin:... --from-literal=SPILE_REST_READER_TOKENS=...
# The cluster key needs 16 or more characters. Files that connectors name, such as HANA's
# certificate authority, appear in /etc/spile. Restart the pods after you change them:
#   kubectl create configmap spile --from-file=hana-ca.pem
# REST is plain HTTP here. End TLS in front of it, or see docs/security.md.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: spile
spec:
  replicas: 2
  serviceName: spile
  podManagementPolicy: Parallel
  selector:
    matchLabels: {app: spile}
  template:
    metadata:
      labels: {app: spile}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        fsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: worker
          image: registry.example.com/spile:0.1.0
          args: [worker]
          env:
            - {name: SPILE_BOOTSTRAP_SERVERS, value: "kafka:9092"}
            - {name: SPILE_GROUP_ID, value: spile}
            - {name: SPILE_LISTENERS, value: "http://0.0.0.0:8083"}
            - {name: SPILE_STATE_DIR, value: /var/lib/spile}
            - {name: SPILE_CONNECTOR_ALLOWED_PATHS, value: /etc/spile}
          envFrom:
            - secretRef: {name: spile}
          ports:
            - {name: rest, containerPort: 8083}
          livenessProbe:
            httpGet: {path: /health/live, port: rest}
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {path: /health/ready, port: rest}
            timeoutSeconds: 12
            periodSeconds: 15
          resources:
            requests: {cpu: 500m, memory: 512Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: state, mountPath: /var/lib/spile}
            - {name: files, mountPath: /etc/spile, readOnly: true}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - {name: files, configMap: {name: spile, optional: true}}
        - {name: tmp, emptyDir: {}}
  # Row stores are rebuilt from Kafka if this is lost, so it only saves time.
  volumeClaimTemplates:
    - metadata: {name: state}
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 10Gi}
---
apiVersion: v1
kind: Service
metadata:
  name: spile
spec:
  clusterIP: None
  # While Kafka is down no worker is ready, and statuses are needed most.
  publishNotReadyAddresses: true
  selector: {app: spile}
  ports:
    - {name: rest, port: 8083}
