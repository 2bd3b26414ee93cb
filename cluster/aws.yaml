# Three machines on AWS with an A10G each, which can both learn and render. Run `ray up` from the root of a clone.
# They cost money until `ray down`, which also deletes their disks: give runs an --out of s3://BUCKET/NAME.
cluster_name: gela-nav
max_workers: 2

provider:
  type: aws
  region: us-west-2
  cache_stopped_nodes: false

auth:
  ssh_user: ubuntu

available_node_types:
  head:  # the first learner runs here, so it has a GPU too
    node_config: &machine
      InstanceType: g5.4xlarge
      # It has NVIDIA's driver. Ray's default is Ubuntu 18.04, which is too old for PyTorch's wheels.
      ImageId: resolve:ssm:/aws/service/deeplearning/ami/x86_64/base-oss-nvidia-driver-gpu-ubuntu-22.04/latest/ami-id
      BlockDeviceMappings:
        - DeviceName: /dev/sda1
          Ebs: {VolumeSize: 1000, VolumeType: gp3}
    resources: {}
  worker:
    min_workers: 2  # actors reserve nothing, so they would never make the cluster grow
    max_workers: 2
    node_config:
      <<: *machine
    resources: {}
head_node_type: head

file_mounts:
  ~/gela-nav: .
rsync_filter: [.gitignore]
rsync_exclude: ["**/.git", "**/.git/**"]

setup_commands:
  - sudo apt-get -o DPkg::Lock::Timeout=600 update && sudo apt-get -o DPkg::Lock::Timeout=600 install -y libvulkan1 g++
  - test -d ~/gela-venv || (python3 -m pip install --user uv && python3 -m uv venv --seed --python 3.11 ~/gela-venv)
  - cd ~/gela-nav && ~/gela-venv/bin/pip install --constraint constraints.txt ".[train,encoders]" boto3
  - grep -q gela-venv ~/.profile || echo 'export PATH=~/gela-venv/bin:$PATH' >> ~/.profile
  # Every machine needs the data at one path. For example: aws s3 sync s3://BUCKET/data ~/data
  # Ray gives only the head a role. For a private bucket, add an IamInstanceProfile to the worker's node_config.

# Frames, weights and episodes pass through Ray's shared memory, which /dev/shm must have room for.
head_start_ray_commands:
  - ray stop
  - ulimit -n 65536; ray start --head --port=6379 --object-store-memory=4000000000 --disable-usage-stats --autoscaling-config=~/ray_bootstrap_config.yaml
worker_start_ray_commands:
  - ray stop
  - ulimit -n 65536; ray start --address=$RAY_HEAD_IP:6379 --object-store-memory=4000000000 --disable-usage-stats
