# `tiltyard serve` on EKS, on one GPU node, with KubeRay.
#
#   kubectl create secret generic tiltyard-token --from-literal=token=$(openssl rand -hex 32)
#   kubectl apply -f examples/cluster/rayservice.yaml
#
# Give it your own image and bucket first. The image is Ray's, with Tiltyard:
#
#   FROM rayproject/ray:2.61.0-py311-gpu
#   COPY --chown=ray . /home/ray/project
#   WORKDIR /home/ray/project
#   RUN pip install "tiltyard-0.1.0-py3-none-any.whl[serve,text]"
#
# It answers at tiltyard-boss-serve-svc:8000. Put a load balancer with TLS before that port alone.
apiVersion: ray.io/v1
kind: RayService
metadata:
  name: tiltyard-boss
spec:
  serveConfigV2: |
    applications:
      - name: tiltyard
        import_path: tiltyard.cluster:application
        args:
          source: s3://BUCKET/families  # or a run, or a bundle with its trusted_key
          gpus: 1
        deployments:
          - name: tiltyard
            num_replicas: 1
  rayClusterConfig:
    rayVersion: "2.61.0"
    headGroupSpec:
      rayStartParams: {}
      template:
        spec:
          serviceAccountName: tiltyard  # with an IAM role that may read the bucket
          tolerations:
            - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
          containers:
            - name: ray-head
              image: REGISTRY/tiltyard:0.1.0
              env:
                - name: TILTYARD_TOKEN
                  valueFrom: {secretKeyRef: {name: tiltyard-token, key: token}}
              ports:
                - {name: gcs-server, containerPort: 6379}
                - {name: dashboard, containerPort: 8265}
                - {name: serve, containerPort: 8000}
              resources:
                requests: {cpu: "6", memory: 28Gi, nvidia.com/gpu: "1"}
                limits: {cpu: "6", memory: 28Gi, nvidia.com/gpu: "1"}
