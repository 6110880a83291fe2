"""The files in which a Jetson gives its power and its clocks."""


def power_files(root):
    """The total rail draws 6 W. It is neither the first monitor nor the first channel."""
    monitor = "sys/bus/i2c/drivers/ina3221/1-0040/hwmon/hwmon3"
    files = {f"{monitor}/in7_label": "sum of shunt voltages", f"{monitor}/in7_input": 9}
    for number, label in enumerate(["VDD_SOC", "VDD_IN", "VDD_CPU_GPU_CV"], 1):
        files[f"{monitor}/in{number}_label"] = label
        files[f"{monitor}/in{number}_input"] = 5000
        files[f"{monitor}/curr{number}_input"] = 1200 if label == "VDD_IN" else 300
    for end in ("min", "max"):
        files[f"sys/class/devfreq/17000000.gpu/{end}_freq"] = 1_020_000_000
        files[f"sys/devices/system/cpu/cpu0/cpufreq/scaling_{end}_freq"] = 1_728_000
    for name, content in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(f"{content}\n")
    return root
