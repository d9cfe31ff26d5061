"""The archive, the packages and a clone each install into a bare PostgreSQL, and work."""

import json
import os
import re
import subprocess
from pathlib import Path

import pytest

from kit.cluster import stage_bare
from kit.host import ROOT, run
from kit.manual import check_quick_start


def make(directory, *arguments):
    return run("make", "-sC", directory, f"-j{os.cpu_count()}", *arguments)


@pytest.fixture
def bare(work):
    """The bindir of a PostgreSQL that is under work/install, and lacks the extension."""
    bindir = stage_bare(work / "install")
    assert not list(work.rglob("pulsar*"))
    return bindir


@pytest.fixture
def quick_start(bare, cluster_of):
    def quick_start(directory):
        cluster = cluster_of(bare)
        cluster.start()
        check_quick_start(cluster, directory)

    return quick_start


def check_meta(source):
    """By version 1.0.0 of PGXN's specification."""
    meta = json.loads((source / "META.json").read_text())
    assert all(meta[key] and isinstance(meta[key], str) for key in ("abstract", "maintainer"))
    assert (meta["license"], meta["meta-spec"]) == ("postgresql", {"version": "1.0.0"})
    assert source.name == f"{meta['name']}-{meta['version']}"
    extension = meta["provides"]["pulsar"]
    for version in meta["version"], extension["version"]:
        assert re.fullmatch(r"\d+\.\d+\.\d+", version)
    assert all((source / extension[key]).is_file() for key in ("file", "docfile"))


def test_archive(work, quick_start):
    archive = Path(make(ROOT, "dist", f"ARGS={work}"))
    run("tar", "-xf", archive, "-C", work)
    source = work / archive.name.removesuffix(".tar.gz")
    check_meta(source)

    make(source, "install", f"DESTDIR={work / 'install'}")

    quick_start(source)


def test_clone(work, bare, quick_start):
    run("git", "clone", "-q", ROOT, work / "clone")
    for directory in run(bare / "pg_config", "--pkglibdir", "--sharedir").splitlines():
        assert Path(directory).is_relative_to(work)
    before = sorted((work / "install").rglob("*"))

    make(work / "clone", "install", f"PG_CONFIG={bare}/pg_config")

    quick_start(work / "clone")
    assert run("git", "-C", work / "clone", "status", "--porcelain") == ""
    make(work / "clone", "uninstall", f"PG_CONFIG={bare}/pg_config")
    assert sorted((work / "install").rglob("*")) == before


def test_debian_package(work, quick_start):
    package = Path(make(ROOT, "deb", f"ARGS={work}"))
    run(ROOT / "scripts/install-packages", "lintian")
    subprocess.run(["lintian", "--fail-on", "error,warning", package], check=True)
    subprocess.run(["apt-get", "install", "-qq", "--simulate", package], check=True)

    run("dpkg-deb", "--extract", package, work / "install")

    quick_start(work / "install/usr/share/doc" / package.name.split("_")[0])


def test_rpm(work, cluster_of, monkeypatch):
    """conda-forge's PostgreSQL stands in for PGDG's, whose layout it has."""
    run(ROOT / "scripts/install-packages", "rpm")
    pg_config = Path(run(ROOT / "scripts/postgres", "conda-18"))
    make(ROOT, "dist", f"ARGS={work}")
    macros = {"_topdir": work / "rpm", "_sourcedir": work, "pginstdir": pg_config.parents[1]}
    defines = [f"--define={name} {value}" for name, value in macros.items()]
    spec = ROOT / "scripts/packaging/pulsar.spec"
    subprocess.run(["rpmlint", spec], check=True)

    run("rpmbuild", "-bb", "--nodeps", *defines, spec)

    [package] = work.glob("rpm/RPMS/*/pulsar_18-[0-9]*.rpm")
    assert "postgresql18-server" in run("rpm", "-qp", "--requires", package).splitlines()
    monkeypatch.setenv("PG_CONFIG", str(pg_config))
    cluster = cluster_of(stage_bare(work / "install"))
    archive = subprocess.check_output(["rpm2cpio", package])
    subprocess.run(["cpio", "-id", "--quiet"], input=archive, cwd=work / "install", check=True)
    cluster.start()
    [manual] = work.glob("install/usr/share/doc/pulsar_18*")
    check_quick_start(cluster, manual)


def test_oldest_libcurl_and_openssl(work):
    """The sources that use them compile with the headers of the manual's minimum versions."""
    channel = "--override-channels", "-c", "conda-forge"
    includes = []
    for package, proof in (
        ("libcurl=7.76.1", "curl/curlver.h"),
        ("openssl=3.0.0", "openssl/opensslv.h"),
    ):
        prefix = work / package.split("=")[0]
        run("micromamba", "create", "-qy", "--no-deps", "-p", prefix, *channel, package)
        assert f'"{package.split("=")[1]}"' in (prefix / "include" / proof).read_text()
        includes += ["-isystem", prefix / "include"]
    build = ROOT / "scripts/build"
    run(build, "src/wire/pulsar.pb-c.h", "build/version.h")
    flags = [*includes, *run(build, "print-CPPFLAGS").split(), "-Wall", "-Werror", "-fsyntax-only"]
    for source in *ROOT.glob("src/client/*.c"), *ROOT.glob("src/wire/*.c"):
        subprocess.run(["gcc", *flags, source], cwd=ROOT, check=True)
