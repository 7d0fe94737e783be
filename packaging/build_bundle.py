"""Builds the desktop bundle: conda-forge's relocatable Python, the wheels and two launchers."""

import argparse
import json
import os
import plistlib
import shutil
import struct
import subprocess
import sys
from collections.abc import Iterator
from importlib.metadata import distributions
from pathlib import Path

PROJECT_ROOT = Path(__file__).resolve().parent.parent
TEMPLATE_DIRECTORY = PROJECT_ROOT / "packaging" / "bundle"
PYTHON_VERSION = "3.15"
IS_WINDOWS = os.name == "nt"
PROGRAM_MODULES = {"bix": "bix_studio", "bix-studio": "bix_studio.ui"}
WINDOWS_LAUNCHERS = {
    "bix.cmd": '@"%~dp0runtime\\python.exe" -I -m bix_studio %*\n',
    "bix-studio.cmd": '@start "" "%~dp0runtime\\pythonw.exe" -I -m bix_studio.ui %*\n',
}
LICENSE_FILE_PREFIXES = ("LICEN", "COPYING", "NOTICE")
DEFAULT_EXTRAS = "postgresql,mysql,oracle,mssql"
NOTICES_FILE_NAME = "THIRD-PARTY-NOTICES.txt"
APPLICATION_NAME = "BIX Studio"
# Relative to site-packages: Qt Quick, Qt's tools, and Arrow's network clients.
UNUSED_LINUX_PATTERNS = (
    *(f"PySide6/**/*Qt*{name}*" for name in ("Qml", "Quick", "Labs", "Designer", "Lottie")),
    *(f"PySide6/Qt/{name}" for name in ("qml", "translations", "metatypes", "libexec")),
    *(f"PySide6/{name}" for name in ("qml*", "assistant", "designer", "linguist", "*.pyi")),
    *(f"pyarrow/*_{name}*" for name in ("flight", "s3", "gcs", "azure")),
)
ICON_SCRIPT = """
import sys
from PySide6.QtCore import QSize
from PySide6.QtGui import QGuiApplication, QImageReader
application = QGuiApplication(["icon", "-platform", "offscreen"])
reader = QImageReader(sys.argv[1])
reader.setScaledSize(QSize(512, 512))
sys.exit(not reader.read().save(sys.argv[2], "PNG"))
"""


def create_runtime(runtime_directory: Path) -> Path:
    """Install Python and its shared libraries in `runtime_directory`, and return the executable."""
    options = ["--yes", "--quiet", "--always-copy", "--override-channels", "-c", "conda-forge"]
    packages = [f"python={PYTHON_VERSION}", "pip"]
    command = ["micromamba", "create", *options, "--prefix", runtime_directory, *packages]
    subprocess.run(command, check=True)
    return runtime_directory / ("python.exe" if IS_WINDOWS else "bin/python")


def install_application(python: Path, requirement: str) -> Path:
    """Install `requirement` at the pinned versions, and return the site-packages directory."""
    constraints_file = PROJECT_ROOT / "packaging" / "constraints.txt"
    options = ["--quiet", "--no-compile", "--no-warn-script-location", "--root-user-action=ignore"]
    subprocess.run(
        [python, "-I", "-m", "pip", "install", *options, "-c", constraints_file, requirement],
        check=True,
    )
    script = "import json, sysconfig; print(json.dumps(sysconfig.get_path('purelib')))"
    site_packages = Path(json.loads(subprocess.check_output([python, "-I", "-c", script])))
    shutil.copy(TEMPLATE_DIRECTORY / "sitecustomize.py", site_packages)
    return site_packages


def remove_development_files(runtime_directory: Path, site_packages: Path) -> None:
    """Delete the C headers, manual pages and test suites, which the application never reads."""
    directories = [
        runtime_directory / "include",
        runtime_directory / "share" / "man",
        site_packages / "pyarrow" / "include",
        *(path for path in site_packages.rglob("tests") if path.is_dir()),
    ]
    for directory in directories:
        if directory.exists():
            shutil.rmtree(directory)


def remove_unused_binaries(python: Path, site_packages: Path) -> None:
    """Delete the Linux libraries that are never loaded, and the interpreter's debug symbols."""
    for pattern in UNUSED_LINUX_PATTERNS:
        for path in list(site_packages.glob(pattern)):
            if path.is_dir():
                shutil.rmtree(path)
            else:
                path.unlink(missing_ok=True)
    if shutil.which("strip"):
        modules = (site_packages.parent / "lib-dynload").glob("*.so")
        subprocess.run(["strip", "--strip-debug", python.resolve(), *modules], check=True)


def compile_bytecode(python: Path, site_packages: Path) -> None:
    """Write bytecode that stays valid in a read-only copy with other modification times."""
    options = ["-q", "-f", "-j", "0", "--invalidation-mode", "unchecked-hash"]
    # PySide6 has project templates with a .py suffix that are not valid Python.
    options += ["-x", r"PySide6.scripts", "-s", str(python.parent.parent)]
    library_directory = site_packages.parent
    subprocess.run([python, "-I", "-m", "compileall", *options, library_directory], check=True)


def write_launchers(directory: Path, runtime_path: str = "runtime") -> None:
    """Write `bix` and `bix-studio`, which find the runtime relative to their own location."""
    if IS_WINDOWS:
        for name, script in WINDOWS_LAUNCHERS.items():
            (directory / name).write_text(script, encoding="utf-8")
        return
    template = (TEMPLATE_DIRECTORY / "launcher.sh").read_text(encoding="utf-8")
    template = template.replace("@RUNTIME@", runtime_path)
    for name, module in PROGRAM_MODULES.items():
        launcher = directory / name
        launcher.write_text(template.replace("@MODULE@", module), encoding="utf-8")
        launcher.chmod(0o755)


def write_macos_icon(python: Path, icon_file: Path) -> None:
    """Write an ICNS file whose only element is a PNG image of 512 pixels."""
    svg_file = PROJECT_ROOT / "resources" / "bix-studio.svg"
    subprocess.run([python, "-I", "-c", ICON_SCRIPT, svg_file, icon_file], check=True)
    content = icon_file.read_bytes()
    for type_code in (b"ic09", b"icns"):  # Each length includes its own header.
        content = struct.pack(">4sI", type_code, len(content) + 8) + content
    icon_file.write_bytes(content)


def write_macos_application(bundle_directory: Path, site_packages: Path) -> None:
    """Move the runtime into an `.app`, and link its launchers from `bundle_directory`."""
    (package,) = distributions(name="bix-studio", path=[str(site_packages)])
    settings = {
        "CFBundleExecutable": "bix-studio",
        "CFBundleIconFile": "bix-studio.icns",
        "CFBundleIdentifier": "org.bix-studio.app",
        "CFBundleName": APPLICATION_NAME,
        "CFBundlePackageType": "APPL",
        "CFBundleShortVersionString": package.version,
        "CFBundleVersion": package.version,
        "LSRequiresNativeExecution": True,  # A script would otherwise start under Rosetta.
        "NSHighResolutionCapable": True,
    }
    contents_directory = bundle_directory / f"{APPLICATION_NAME}.app" / "Contents"
    resource_directory = contents_directory / "Resources"
    launcher_directory = contents_directory / "MacOS"
    resource_directory.mkdir(parents=True)
    launcher_directory.mkdir()
    (contents_directory / "Info.plist").write_bytes(plistlib.dumps(settings))
    runtime_directory = (bundle_directory / "runtime").move_into(resource_directory)
    (bundle_directory / NOTICES_FILE_NAME).move_into(resource_directory)
    write_macos_icon(runtime_directory / "bin" / "python", resource_directory / "bix-studio.icns")
    write_launchers(launcher_directory, "../Resources/runtime")
    for name in PROGRAM_MODULES:
        target = launcher_directory.relative_to(bundle_directory) / name
        (bundle_directory / name).symlink_to(target)


def iter_runtime_notices(runtime_directory: Path) -> Iterator[str]:
    """Yield the name, license and license texts of each conda package."""
    for record_file in sorted((runtime_directory / "conda-meta").glob("*.json")):
        record = json.loads(record_file.read_bytes())
        yield f"===== {record['name']} {record['version']}\n{record.get('license', '')}"
        license_directory = Path(record["extracted_package_dir"], "info", "licenses")
        for file in sorted(license_directory.rglob("*")):
            if file.is_file():
                yield file.read_text(encoding="utf-8", errors="replace")


def iter_wheel_notices(site_packages: Path) -> Iterator[str]:
    """Yield the name, license and license texts of each Python distribution."""
    packages = distributions(path=[str(site_packages)])
    for package in sorted(packages, key=lambda package: package.name.lower()):
        metadata = package.metadata
        license_name = metadata.get("License-Expression") or metadata.get("License", "")
        yield f"===== {package.name} {package.version}\n{license_name}"
        for file in package.files or ():
            is_notice = file.name.upper().startswith(LICENSE_FILE_PREFIXES)
            if file.parts[0].endswith(".dist-info") and (is_notice or "licenses" in file.parts):
                yield file.read_binary().decode(errors="replace")


def build_bundle(bundle_directory: Path, requirement: str, *, is_macos_app: bool) -> None:
    """Build the bundle of `requirement` in `bundle_directory`."""
    runtime_directory = bundle_directory / "runtime"
    python = create_runtime(runtime_directory)
    site_packages = install_application(python, requirement)
    notices = [*iter_runtime_notices(runtime_directory), *iter_wheel_notices(site_packages)]
    notices_file = bundle_directory / NOTICES_FILE_NAME
    notices_file.write_text("\n\n".join(notices), encoding="utf-8")
    remove_development_files(runtime_directory, site_packages)
    if sys.platform == "linux":
        remove_unused_binaries(python, site_packages)
    compile_bytecode(python, site_packages)
    if is_macos_app:
        write_macos_application(bundle_directory, site_packages)
        return
    write_launchers(bundle_directory)
    for name in ("bix-studio.desktop", "bix-studio.svg"):
        shutil.copy(PROJECT_ROOT / "resources" / name, bundle_directory)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--output", type=Path, default=Path("dist/bix-studio"), metavar="DIRECTORY")
    parser.add_argument("--extras", default=DEFAULT_EXTRAS, help="default: %(default)s")
    parser.add_argument("--url", default=PROJECT_ROOT.as_uri(), help="default: this checkout")
    parser.add_argument(
        "--app",
        action=argparse.BooleanOptionalAction,
        default=sys.platform == "darwin",
        help="use the layout of a macOS application; default: on macOS",
    )
    arguments = parser.parse_args()
    if not shutil.which("micromamba"):
        sys.exit("micromamba is not on PATH. Install it; it provides the bundle's interpreter.")
    if arguments.output.exists():
        sys.exit(f"{arguments.output} already exists. Delete it, or pass another --output.")
    requirement = f"bix-studio[{arguments.extras}] @ {arguments.url}"
    build_bundle(arguments.output.resolve(), requirement, is_macos_app=arguments.app)
    print(f"Built {arguments.output}.")
