#!/busybox sh
# shellcheck shell=dash
# Process 1 of a guest: builds a root in memory, and runs /payload/main there.
# If this script fails, the kernel panics and QEMU ends.
set -eu
/busybox mkdir -p /bin /root
/busybox --install -s /bin
for module in /module-*; do insmod "$module"; done

mount -t tmpfs -o mode=755 root /root
cd /root
mkdir -p dev proc sys run tmp root home var/tmp var/log var/lib var/cache var/spool
chmod 1777 tmp var/tmp
ln -s /run var/run
for dir in bin sbin lib lib64; do ln -s "usr/$dir" "$dir"; done

# share TAG PATH shows a directory of the machine at PATH, with writes kept in memory.
mkdir /layers
mount -t tmpfs layers /layers
share() {
	local layer="/layers/$1"
	mkdir -p "$layer/lower" "$layer/upper" "$layer/work" ".$2"
	mount -t 9p -o ro,trans=virtio,cache=loose,msize=512000 "$1" "$layer/lower"
	mount -t overlay -o "lowerdir=$layer/lower,upperdir=$layer/upper,workdir=$layer/work" overlay ".$2"
}
share payload /payload
while read -r tag path; do share "$tag" "$path"; done <payload/shares

mount -t proc proc proc
mount -t sysfs sysfs sys
mount -t securityfs securityfs sys/kernel/security
mount -t tmpfs -o mode=755 run run
mount -t devtmpfs dev dev
mkdir dev/pts dev/shm
mount -t devpts -o ptmxmode=666 devpts dev/pts
mount -t tmpfs shm dev/shm
ln -s /proc/self/fd dev/fd
ln -s fd/0 dev/stdin
ln -s fd/1 dev/stdout
ln -s fd/2 dev/stderr
exec switch_root . /bin/sh /payload/main
