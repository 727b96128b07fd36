#!/bin/sh
# Runs tests on AArch64 Linux under qemu. The arguments are pytest's.
. "$(dirname "$0")/common.sh"
need "x86-64 Debian, Python with pip, and about 1 GB of disk" apt-get dpkg "$PYTHON"
home=$scratch/arm

if [ ! -e "$home/ready" ]; then
    unpack_debian "$home/qemu" amd64 qemu-user-static
    unpack_debian "$home/root" arm64 python3 libstdc++6
    version=$(readlink "$home/root/usr/bin/python3" | sed s/python//)
    install_wheels "$home/wheels" "$version" \
        --platform manylinux_2_28_aarch64 --platform manylinux2014_aarch64
    touch "$home/ready"
fi

# The interpreter takes this wrapper for itself, so the processes that it starts are emulated too.
cat >"$home/root/usr/bin/emulated-python" <<END
#!/bin/sh
exec "$home/qemu/usr/bin/qemu-aarch64-static" -L "$home/root" -0 "\$0" "$home/root/usr/bin/python3" "\$@"
END
chmod +x "$home/root/usr/bin/emulated-python"

# A processor without SVE, so that code which uses it stops with an illegal instruction.
export QEMU_CPU="${QEMU_CPU:-neoverse-n1}" PYTHONPATH="$PWD/src:$home/wheels"
sample_size=1
run_sample "$home/root/usr/bin/emulated-python" "$@"
