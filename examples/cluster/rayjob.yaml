# One run on Kubernetes, on a cluster that KubeRay makes for it and then removes.
#
#   kubectl create -f examples/cluster/rayjob.yaml
#
# Give it your own image and bucket first. The image is Ray's, with Tiltyard and your code:
#
#   FROM rayproject/ray:2.61.0-py311-cpu
#   COPY --chown=ray . /home/ray/project
#   WORKDIR /home/ray/project
#   RUN pip install tiltyard-0.1.0-py3-none-any.whl
#
# The pods' disks go with the cluster, so --out is on S3. To go on, add --resume and create it
# again. KubeRay never runs a RayJob that has ended a second time, so each one gets a new name.
# `kubectl get rayjobs` lists them, and `kubectl delete rayjob NAME` removes one.
apiVersion: ray.io/v1
kind: RayJob
metadata:
  generateName: tiltyard-pendulum-
spec:
  entrypoint: >-
    python -m tiltyard train pendulum env.count=512 collect.actors=64 collect.cpus=1
    --out s3://BUCKET/pendulum
  runtimeEnvYAML: |
    env_vars:
      RAY_JOB_STOP_WAIT_TIME_S: "60"
  shutdownAfterJobFinishes: true
  ttlSecondsAfterFinished: 60
  rayClusterSpec:
    rayVersion: "2.61.0"
    enableInTreeAutoscaling: true
    headGroupSpec:
      rayStartParams:
        num-cpus: "0"  # keeps collectors that ask for a CPU off the learner's cores
      template:
        spec:
          containers:
            - name: ray-head
              image: REGISTRY/tiltyard:0.1.0
              envFrom:
                # AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, unless the pod has a role.
                - secretRef: {name: tiltyard-s3, optional: true}
              resources:
                requests: {cpu: "8", memory: 16Gi}
                limits: {cpu: "8", memory: 16Gi}
    workerGroupSpecs:
      - groupName: collectors
        replicas: 0
        minReplicas: 0
        maxReplicas: 8
        rayStartParams: {}
        template:
          spec:
            containers:
              - name: ray-worker
                image: REGISTRY/tiltyard:0.1.0
                resources:
                  requests: {cpu: "8", memory: 8Gi}
                  limits: {cpu: "8", memory: 8Gi}
