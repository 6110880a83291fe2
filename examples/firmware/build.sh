#!/bin/sh
# Turns an ONNX classifier into a Cortex-M7 library, with no PyTorch and no data:
#     sh examples/firmware/build.sh examples/eegnet.onnx
set -eu
model=${1:?give an ONNX file}
here=$(dirname "$0")
out=build/firmware

# The C names start with the file's name, and classify.c expects "decoder".
mkdir -p $out
cp "$model" $out/decoder.onnx
orbitalc compile $out/decoder.onnx --target cpu --cpu cortex-m -o $out/generated

cc -O2 -I$out/generated "$here/host.c" "$here/classify.c" $out/generated/model.c -o $out/classify
echo "Try it on this machine: $out/classify < trials.f32"

if ! command -v arm-none-eabi-gcc >/dev/null; then
    echo "For the board, install arm-none-eabi-gcc (Debian: apt install gcc-arm-none-eabi)."
    exit
fi
for source in "$here/classify.c" $out/generated/model.c; do
    arm-none-eabi-gcc -O2 -mcpu=cortex-m7 -mfloat-abi=hard -mfpu=fpv5-sp-d16 -I$out/generated \
        -c "$source" -o "$out/$(basename "$source" .c).o"
done
arm-none-eabi-ar rcs $out/libdecoder.a $out/classify.o $out/model.o
echo "Link $out/libdecoder.a into your firmware. Its text is flash, and its bss is RAM:"
arm-none-eabi-size --totals $out/libdecoder.a
