"""Writes interlaced H.264 with a packet for each field, as camcorders do and x264 cannot."""

import fractions

import av

from tests.numbered_videos import RATE, numbered_frame

_KEYFRAME_INTERVAL = 4
_I_PCM = 25  # The type of a macroblock that holds its samples as they are.


def _golomb(*numbers):
    codes = [f"{number + 1:b}" for number in numbers]
    return "".join("0" * (len(code) - 1) + code for code in codes)


def _aligned(bits):
    return bits + "0" * (-len(bits) % 8)


def _unit(header, bits):
    bits = _aligned(bits + "1")
    return b"\0\0\0\1" + bytes([header]) + int(bits, 2).to_bytes(len(bits) // 8)


def _parameter_sets():
    """Main profile, 64 by 32, with fields and four bits for a frame's number."""
    profile_and_level = f"{77:08b}{0:08b}{30:08b}"
    sequence = profile_and_level + _golomb(0, 0, 2, 1) + "0" + _golomb(3, 0) + "00100"
    picture = _golomb(0, 0) + "00" + _golomb(0, 0, 0) + "000" + _golomb(0, 0, 0) + "000"
    return _unit(0x67, sequence) + _unit(0x68, picture)


def _field(number, *, is_bottom):
    place = number % _KEYFRAME_INTERVAL
    is_keyframe = not place and not is_bottom
    bits = _golomb(0, 7, 0) + f"{place:04b}1{is_bottom:b}"
    bits += _golomb(number) + "00" if is_keyframe else "0"
    bits += _golomb(0)
    luma = numbered_frame(number)[is_bottom::2, :, 0].clip(16, 235)
    for left in range(0, 64, 16):
        samples = luma[:, left : left + 16].tobytes() + bytes([128] * 128)
        bits = _aligned(bits + _golomb(_I_PCM)) + "".join(f"{byte:08b}" for byte in samples)
    return _parameter_sets() + _unit(0x65, bits) if is_keyframe else _unit(0x61, bits)


def write_field_coded(path, count):
    """Writes numbered frames into a transport stream, and returns its path."""
    with av.open(str(path), "w", format="mpegts") as output:
        stream = output.add_mux_stream("h264", RATE, width=64, height=32)
        for number in range(2 * count):
            packet = av.Packet(_field(number // 2, is_bottom=bool(number % 2)))
            packet.stream = stream
            packet.time_base = fractions.Fraction(1, 2 * RATE)
            packet.pts = number
            packet.dts = number
            output.mux(packet)
    return path
