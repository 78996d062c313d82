"""Pack what `make gpu-check` needs on a machine with no network: the wheels that it lacks, and the speech as Opus."""

import argparse
from pathlib import Path

from gpu_checks import kit


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path, metavar="KIT", help="gets wheels/, an4/ and LibriSpeech/; each is made once")
    parser.add_argument("--an4", type=Path, metavar="FOLDER")
    parser.add_argument("--librispeech", type=Path, metavar="FOLDER", help="with train-clean-5 and dev-clean")
    parser.add_argument("--kbits", type=int, default=16, help="of audio per second (default: 16)")
    parser.add_argument("--python", default="3.12", help="that machine's version (default: 3.12)")
    parser.add_argument("--has", type=Path, metavar="FILE", help="its `pip freeze` (default: a usual PyTorch image)")
    parser.add_argument("--no-wheels", action="store_true")
    arguments = parser.parse_args()
    if not arguments.no_wheels:
        has = kit.package_names(arguments.has.read_text().splitlines()) if arguments.has else kit.USUAL_IMAGE
        kit.pack_wheels(kit.lacking_packages(has), arguments.python, arguments.out / kit.WHEELS)
    if arguments.an4:
        kit.pack_audio(kit.an4_files(arguments.an4), arguments.out / kit.AN4, arguments.kbits)
    if arguments.librispeech:
        kit.pack_audio(kit.librispeech_files(arguments.librispeech), arguments.out / kit.LIBRISPEECH, arguments.kbits)
    for part in sorted(arguments.out.iterdir()):
        print(f"{part}: {sum(path.stat().st_size for path in part.rglob('*') if path.is_file()) / 2**20:.1f} MiB")


if __name__ == "__main__":
    main()
