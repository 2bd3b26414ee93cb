# Your own machines, each with a GPU. Set the addresses and the user, and run `ray up` from the root of a clone.
cluster_name: gela-nav

provider:
  type: local
  head_ip: 192.0.2.10
  worker_ips: [192.0.2.11, 192.0.2.12]

auth:
  ssh_user: gela  # not root: Unreal refuses it
  ssh_private_key: ~/.ssh/id_ed25519

file_mounts:
  ~/gela-nav: .
rsync_filter: [.gitignore]
rsync_exclude: ["**/.git", "**/.git/**"]

setup_commands:
  - test -d ~/gela-venv || python3 -m venv ~/gela-venv
  - cd ~/gela-nav && ~/gela-venv/bin/pip install --constraint constraints.txt ".[train,encoders]"
  # Ray's commands always read this file. They miss ~/.profile if there is a ~/.bash_profile.
  - grep -qs gela-venv ~/.bashrc || echo 'export PATH=~/gela-venv/bin:$PATH' >> ~/.bashrc

# `ray stop` ends every Ray of that user on the machine, so give the cluster a user of its own.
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
