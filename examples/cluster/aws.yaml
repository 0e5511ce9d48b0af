# An autoscaling cluster on AWS: a head for the driver and the learner, and spot workers.
#
#   ray up examples/cluster/aws.yaml
#   ray dashboard examples/cluster/aws.yaml     # forwards port 8265; leave it running
#   ray job submit --address http://127.0.0.1:8265 --working-dir . -- \
#     python -m tiltyard train pendulum env.count=512 collect.actors=64 collect.cpus=1 \
#     --out s3://BUCKET/pendulum
#
# Workers start for collectors that ask for CPUs. Only the head needs access to the bucket.
cluster_name: tiltyard
max_workers: 8
idle_timeout_minutes: 5

provider:
  type: aws
  region: us-west-2
  cache_stopped_nodes: false

auth:
  ssh_user: ubuntu

docker:
  image: rayproject/ray:2.61.0-py311-cpu
  container_name: ray

head_node_type: head
available_node_types:
  head:
    resources: {CPU: 0}  # keeps collectors that ask for a CPU off the learner's cores
    node_config:
      InstanceType: m7i.2xlarge
      BlockDeviceMappings:
        - {DeviceName: /dev/sda1, Ebs: {VolumeSize: 200}}
  collectors:
    min_workers: 0
    max_workers: 8
    resources: {}  # Ray finds the instance's own
    node_config:
      InstanceType: c7i.4xlarge
      InstanceMarketOptions: {MarketType: spot}
      BlockDeviceMappings:
        - {DeviceName: /dev/sda1, Ebs: {VolumeSize: 200}}

# The clone that holds this file, which `ray up` is run from.
file_mounts:
  /tmp/tiltyard: .
rsync_exclude: ["**/.git", "**/.git/**"]
rsync_filter: [.gitignore]

setup_commands:
  - pip install /tmp/tiltyard

# The job server stays on 127.0.0.1, since whoever reaches it can run any command.
head_start_ray_commands:
  - ray stop
  - >-
    ulimit -n 65536; RAY_JOB_STOP_WAIT_TIME_S=60 ray start --head --port=6379
    --autoscaling-config=~/ray_bootstrap_config.yaml --dashboard-host=127.0.0.1
worker_start_ray_commands:
  - ray stop
  - ulimit -n 65536; ray start --address=$RAY_HEAD_IP:6379
