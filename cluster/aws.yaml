# Three machines on AWS with an A10G each, which can both learn and render. Run `ray up` from the root of a clone.
# They cost money until `ray down`, which also deletes their disks: give runs an --out of s3://BUCKET/NAME.
# First make the image's template and the roles, as aws-account.yaml says. Without them `ray up` starts nothing.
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
      LaunchTemplate: {LaunchTemplateName: gela-nav, Version: $Latest}  # `ray up` copies the image's id from it
      IamInstanceProfile: {Name: gela-nav-head}
      BlockDeviceMappings:
        - DeviceName: /dev/sda1
          Ebs: {VolumeSize: 1000, VolumeType: gp3, DeleteOnTermination: true}
    resources: {}
  worker:
    min_workers: 2  # actors reserve nothing, so they would never make the cluster grow
    max_workers: 2
    node_config:
      <<: *machine
      IamInstanceProfile: {Name: gela-nav-worker}
    resources: {}
head_node_type: head

file_mounts:
  ~/gela-nav: .
rsync_filter: [.gitignore]
rsync_exclude: ["**/.git", "**/.git/**"]

setup_commands:
  # A new machine updates itself for some minutes, and apt does not wait for the lock on its lists.
  - for try in $(seq 60); do sudo apt-get update && break; sleep 10; done
  - sudo DEBIAN_FRONTEND=noninteractive apt-get -o DPkg::Lock::Timeout=600 install -y libvulkan1 g++
  - test -d ~/gela-venv || (python3 -m pip install --user uv && python3 -m uv venv --seed --python 3.11 ~/gela-venv)
  - cd ~/gela-nav && ~/gela-venv/bin/pip install --constraint constraints.txt ".[train,encoders]" boto3
  # Ray's commands always read this file. They miss ~/.profile if there is a ~/.bash_profile.
  - grep -qs gela-venv ~/.bashrc || echo 'export PATH=~/gela-venv/bin:$PATH' >> ~/.bashrc
  # Every machine needs the data at one path. For example: aws s3 sync s3://BUCKET/data ~/data
head_setup_commands: []  # Ray's default installs boto3 again

# Frames, weights and episodes pass through Ray's shared memory, which /dev/shm must have room for.
# Ray lets everyone write to its temporary folders, so they go inside a private one, which each start empties.
head_start_ray_commands:
  - ray stop
  - rm -rf /tmp/gela-ray-$UID && mkdir -m 700 /tmp/gela-ray-$UID
  - ulimit -n 65536; RAY_TMPDIR=/tmp/gela-ray-$UID ray start --head --port=6379 --object-store-memory=4000000000 --disable-usage-stats --autoscaling-config=~/ray_bootstrap_config.yaml
worker_start_ray_commands:
  - ray stop
  - rm -rf /tmp/gela-ray-$UID && mkdir -m 700 /tmp/gela-ray-$UID
  - ulimit -n 65536; RAY_TMPDIR=/tmp/gela-ray-$UID ray start --address=$RAY_HEAD_IP:6379 --object-store-memory=4000000000 --disable-usage-stats
