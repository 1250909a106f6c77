def write_sweep(folder, rows, **more):
    sweep = {"rows": rows, **more}
    (folder / "mine.py").write_text(f"def get_sweep(config):\n    return {sweep!r}\n")
    return folder / "mine.py"
