# shellcheck shell=sh
# Shared by the scripts that test on other systems. All that they fetch is unpacked under
# build/systems, from the sources that apt, pip and micromamba are already set up to use.
set -eu
cd "$(dirname "$0")/../.."
PYTHON=${PYTHON:-python3}
scratch=$PWD/build/systems
export MAMBA_ROOT_PREFIX="$scratch/mamba" PIP_NO_CACHE_DIR=1 PIP_ROOT_USER_ACTION=ignore

# need "WHAT IS NEEDED" PROGRAM...
need() {
    explanation=$1
    shift
    for program in "$@"; do
        command -v "$program" >/dev/null && continue
        echo "$program was not found. This needs $explanation." >&2
        exit 2
    done
}

# project EXPRESSION: print a Python expression of `project`, the table in pyproject.toml.
project() {
    "$PYTHON" -c "import tomllib
project = tomllib.load(open('pyproject.toml', 'rb'))['project']
print($1)"
}

# What the sample imports, as a requirements file.
requirements() {
    project "*project['dependencies'], sep='\n'"
    cat tools/systems/requirements.txt
}

# install_wheels FOLDER PYTHON_VERSION PIP_ARGUMENT...
install_wheels() {
    folder=$1 version=$2
    shift 2
    requirements | "$PYTHON" -m pip install --quiet --target "$folder" --upgrade \
        --python-version "$version" --only-binary :all: --no-warn-conflicts \
        --requirement /dev/stdin "$@"
}

# unpack_debian FOLDER ARCHITECTURE PACKAGE...
# Dependencies come too, except those that this system has for that architecture.
unpack_debian() {
    folder=$1 architecture=$2 state=$scratch/apt-$2
    shift 2
    mkdir -p "$folder" "$state/lists/partial" "$state/archives/partial"
    if [ "$architecture" = "$(dpkg --print-architecture)" ]; then
        cp /var/lib/dpkg/status "$state/status"
    else
        : >"$state/status"
    fi
    cat >"$state/apt.conf" <<END
#clear APT::Update::Post-Invoke;
#clear APT::Update::Post-Invoke-Success;
#clear APT::Architectures;
APT::Architecture "$architecture";
APT::Architectures { "$architecture"; };
APT::Install-Recommends "false";
APT::Sandbox::User "$(id -un)";
Dir::State "$state";
Dir::State::status "$state/status";
Dir::Cache "$state";
Dir::Log "$state";
Debug::NoLocking "true";
END
    # One unreachable source fails the update. If it was needed, the next command says so.
    apt-get -qq -c "$state/apt.conf" update || true
    apt-get -qq -c "$state/apt.conf" install --download-only --reinstall "$@"
    for package in "$state"/archives/*.deb; do
        dpkg -x "$package" "$folder"
        rm "$package"
    done
}

# run_sample PYTHON PYTEST_ARGUMENT...: those tests, or with no argument the sample.
run_sample() {
    interpreter=$1
    shift
    [ $# -gt 0 ] || set -- "@tools/systems/sample.txt" --sample "${SAMPLE:-$sample_size}"
    "$interpreter" -m pytest -q -p no:cacheprovider "$@"
}
