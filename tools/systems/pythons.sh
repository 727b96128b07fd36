#!/bin/sh
# Runs tests on the oldest Python that the project declares and on the newest release, or on those
# in VERSIONS, such as "3.12 3.13". The arguments are pytest's.
. "$(dirname "$0")/common.sh"
need "micromamba, Python, and about 1 GB of disk for each version" micromamba "$PYTHON"
export PYTHONPATH="$PWD/src"
sample_size=3 status=0

for version in ${VERSIONS:-$(project "project['requires-python'].lstrip('>=')") newest}; do
    home=$scratch/python-$version
    if [ ! -e "$home/ready" ]; then
        [ "$version" = newest ] && wanted=python || wanted=python=$version
        micromamba create --quiet --yes --prefix "$home" --no-pyc \
            --override-channels --channel conda-forge "$wanted" pip
        requirements | "$home/bin/python" -m pip install --quiet --no-compile \
            --only-binary :all: --requirement /dev/stdin
        touch "$home/ready"
    fi
    "$home/bin/python" --version
    run_sample "$home/bin/python" "$@" || status=1
done
exit $status
