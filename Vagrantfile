# A head and some workers on a private network, under VirtualBox or libvirt. See docs/cluster.md.
#
#   vagrant up
#   vagrant ssh head -c 'minipool run -n 4 -- python /vagrant/examples/cpi/cpi.py'

workers = Integer(ENV.fetch("MINIPOOL_WORKERS", 2))
network = ENV.fetch("MINIPOOL_NETWORK", "192.168.56")
abort "MINIPOOL_WORKERS must be from 1 to 200." unless (1..200).cover?(workers)

provision = "sh /vagrant/deploy/provision.sh"
head_address = "#{network}.10"

# A worker needs a running head, and libvirt would start all machines at once.
ENV["VAGRANT_NO_PARALLEL"] = "yes"

shape = lambda do |box, name, address, cpus|
  box.vm.hostname = name
  box.vm.network "private_network", ip: address
  # Vagrant picks the box's build for the host's architecture, x86-64 or Arm.
  { virtualbox: "bento/debian-12", libvirt: "cloud-image/debian-12" }.each do |provider, image|
    box.vm.provider provider do |hardware, override|
      override.vm.box = ENV.fetch("MINIPOOL_BOX", image)
      hardware.cpus = cpus
      hardware.memory = 1536
    end
  end
end

# The machines share no folder, so Vagrant carries a fresh token from the head to each worker.
join = lambda do |env, worker, options|
  head = env.machine(:head, worker.provider_name)
  abort "Start the head first: vagrant up head" unless head.state.id == :running
  token = +""
  head.communicate.sudo("/usr/local/bin/minipool invite --uses 1") do |stream, text|
    token << text if stream == :stdout
  end
  command = "echo #{token[/minipool\d[a-z2-7]+/]} | #{provision} worker --token - #{options}"
  worker.communicate.sudo(command) { |_, text| worker.ui.info(text.chomp) }
end

Vagrant.configure("2") do |config|
  config.vm.box = ENV.fetch("MINIPOOL_BOX", "bento/debian-12")
  config.vm.synced_folder ".", "/vagrant", type: "rsync", rsync__exclude: [".*", "__pycache__/"]

  config.vm.define "head", primary: true do |box|
    shape.call(box, "head", head_address, 1)
    box.vm.provision "shell", inline: "#{provision} head --listen #{head_address} --user vagrant"
  end

  (1..workers).each do |number|
    config.vm.define "worker#{number}" do |box|
      shape.call(box, "worker#{number}", "#{network}.#{10 + number}", 2)
      is_old = number == workers && workers > 1
      options = is_old ? "--config /vagrant/deploy/config/old-platform.conf" : ""
      # A worker remembers the head by this name, so the head can be restored at another address.
      box.vm.provision "shell",
        inline: "grep -qw head /etc/hosts || echo #{head_address} head >>/etc/hosts"
      box.trigger.after :up, :provision do |trigger|
        trigger.name = "Join the pool"
        trigger.ruby { |env, worker| join.call(env, worker, options) }
      end
    end
  end
end
