#!/bin/sh
# Runs tests on x86-64 Windows' Python under Wine. The arguments are pytest's.
. "$(dirname "$0")/common.sh"
need "x86-64 Debian, micromamba, Python with pip, and about 3 GB of disk" \
    apt-get dpkg micromamba "$PYTHON"
home=$scratch/windows
libraries=$home/wine/usr/lib/x86_64-linux-gnu
version=3.12

if [ ! -e "$home/ready" ]; then
    unpack_debian "$home/wine" amd64 wine64 libwine libz-mingw-w64
    cp "$home/wine/usr/x86_64-w64-mingw32/lib/zlib1.dll" "$libraries/wine/x86_64-windows"
    ln -sf wineserver64 "$home/wine/usr/lib/wine/wineserver" # Debian's wrapper looks in /usr
    micromamba create --quiet --yes --prefix "$home/python" --platform win-64 \
        --override-channels --channel conda-forge "python=$version"
    # pip reads dependencies' conditions for this system, and so leaves out Windows' own.
    install_wheels "$home/python/Lib/site-packages" "$version" --platform win_amd64 --no-compile \
        colorama tzdata
    # Wine 8 lacks what these two call: Python's WMI queries, and newer builds of safetensors.
    rm -f "$home/python/DLLs/_wmi.pyd"
    "$PYTHON" -m pip install --quiet --target "$home/python/Lib/site-packages" --upgrade \
        --python-version "$version" --platform win_amd64 --only-binary :all: \
        --no-warn-conflicts safetensors==0.4.3
    touch "$home/ready"
fi

export LD_LIBRARY_PATH="$libraries" WINEPREFIX="$home/prefix" WINEDEBUG=-all
export WINELOADER="$home/wine/usr/lib/wine/wine64" WINESERVER="$home/wine/usr/lib/wine/wineserver64"
# Microsoft's C runtime in place of Wine's, and no menu entries or downloads of Mono and Gecko.
export WINEDLLOVERRIDES="ucrtbase,vcruntime140=n,b;winemenubuilder.exe,mscoree,mshtml="
export WINEPATH="Z:$home/python/Library/bin" PYTHONPATH="Z:$PWD/src"
trap '"$WINESERVER" -k || true' EXIT

# Python under Wine cannot open its streams unless they are pipes.
windows_python() {
    : | { "$WINELOADER" "$home/python/python.exe" "$@" 2>&1 && echo 0 >"$home/status" ||
        echo $? >"$home/status"; } | cat
    return "$(cat "$home/status")"
}
sample_size=3
run_sample windows_python "$@"
