"""Short search lines across a part's projected edges, read straight off the frame. Compiled.

A pose here is `camera_from_centre`. A line is a row of LINE_SIZE numbers, and what is found on it is up to three
matches: an offset along the line in the frame's pixels, and its strength and sharpness, both from 0 to 1.
"""

import numpy as np

from jigless.frame import DEPTH_SIGMA_M, DEPTH_SIGMA_PER_M2
from jigless.geometry import Array
from jigless.tracking.align import compiled, inlined, solve, turned
from jigless.tracking.pyramid import LensTable

# Columns. SLOPES are the pixels of offset per unit of each unknown: three turns, three shifts, and added thickness.
U, V, NX, NY, IN_SIGHT, SLOPES, UNKNOWNS = 0, 1, 2, 3, 4, 5, 7
LINE_SIZE = SLOPES + UNKNOWNS
MATCHES = 3
_NOISE_FLOOR = np.float32(2.0)  # grey levels per pixel, over three colours
_PROFILE_REACH = 3
_WIDEST_RIDGE, _SHARP_RIDGE, _FLANK = 12, 5.0, 0.65  # steps, steps, and a share of the height
_GAMMA_GAIN, _DARK_LEVEL, _SAMPLING_WIDTH = 0.24, 10.0, 1.5  # the last is in steps, and owes nothing to the lens
_PITCH = 0.5  # pixels per step of a search for edges, which keeps close ones apart


@inlined
def to_pixel(lens: LensTable, x: float, y: float, z: float) -> tuple[float, float]:
    scale = lens.cells_per_unit / max(z + np.sqrt(x * x + y * y + z * z), 1e-9)
    across, down, table = x * scale - lens.left, y * scale - lens.top, lens.pixels
    if not (0 <= across < table.shape[1] - 1 and 0 <= down < table.shape[0] - 1):
        return -1e7, -1e7
    column, row = np.uint32(across), np.uint32(down)
    right, below, next_column, next_row = across - column, down - row, column + np.uint32(1), row + np.uint32(1)
    a, b, c, d = (1 - right) * (1 - below), right * (1 - below), (1 - right) * below, right * below
    return (
        a * table[row, column, 0]
        + b * table[row, next_column, 0]
        + c * table[next_row, column, 0]
        + d * table[next_row, next_column, 0],
        a * table[row, column, 1]
        + b * table[row, next_column, 1]
        + c * table[next_row, column, 1]
        + d * table[next_row, next_column, 1],
    )


@compiled
def lay_lines(pose: Array, points: Array, shown: Array, lens: LensTable, width: int, height: int) -> Array:
    """One line per flag in `shown`, for the first of a viewpoint's points."""
    lines = np.zeros((len(shown), LINE_SIZE))
    for index in range(len(shown)):
        point, line = points[index], lines[index]
        ax, ay, az = turned(pose, point[0], point[1], point[2])
        x, y, z = ax + pose[0, 3], ay + pose[1, 3], az + pose[2, 3]
        u, v = to_pixel(lens, x, y, z)
        if not (shown[index] and 3 < u < width - 4 and 3 < v < height - 4):
            continue
        tx, ty, tz = turned(pose, point[3], point[4], point[5])
        mx, my, mz = y * tz - z * ty, z * tx - x * tz, x * ty - y * tx  # across both the edge and the line of sight
        along_u, along_v = to_pixel(lens, x + 1e-4 * tx, y + 1e-4 * ty, z + 1e-4 * tz)
        across_u, across_v = to_pixel(lens, x + 1e-4 * mx, y + 1e-4 * my, z + 1e-4 * mz)
        nx, ny = v - along_v, along_u - u
        length = np.sqrt(nx * nx + ny * ny)
        if not 1e-6 < length < 50 or across_u < 0:
            continue
        gain = (nx * (across_u - u) + ny * (across_v - v)) / (length * 1e-4 * (mx * mx + my * my + mz * mz))
        gx, gy, gz = gain * mx, gain * my, gain * mz
        bx, by, bz = turned(pose, point[8], point[9], point[10])
        line[U], line[V], line[NX], line[NY], line[IN_SIGHT] = u, v, nx / length, ny / length, 1.0
        line[SLOPES], line[SLOPES + 1], line[SLOPES + 2] = ay * gz - az * gy, az * gx - ax * gz, ax * gy - ay * gx
        line[SLOPES + 3], line[SLOPES + 4], line[SLOPES + 5] = gx, gy, gz
        line[SLOPES + 6] = gx * bx + gy * by + gz * bz
    return lines


@inlined
def _read_line(image: Array, line: Array, scale: float, aside: float, colours: Array, pitch: float = 1.0) -> None:
    """Fills `colours` [n, 3] with steps of `pitch` pixels of `image`, centred `aside` steps along the edge."""
    height, width = image.shape[:2]
    flat, stride, half = image.reshape(-1), np.uint32(3 * width), (len(colours) - 1) / 2
    nx, ny = np.float32(pitch * line[NX]), np.float32(pitch * line[NY])
    left, top = (
        np.float32(line[U] / scale - aside * ny - half * nx),
        np.float32(line[V] / scale + aside * nx - half * ny),
    )
    for step in range(len(colours)):
        x = min(max(left + np.float32(step) * nx, np.float32(0)), np.float32(width - 1.01))
        y = min(max(top + np.float32(step) * ny, np.float32(0)), np.float32(height - 1.01))
        column, row = np.uint32(x), np.uint32(y)
        right, down, first = x - np.float32(column), y - np.float32(row), row * stride + np.uint32(3) * column
        for channel in range(3):
            at = first + np.uint32(channel)
            a, b = np.float32(flat[at]), np.float32(flat[at + np.uint32(3)])
            c, d = np.float32(flat[at + stride]), np.float32(flat[at + stride + np.uint32(3)])
            upper, lower = a + right * (b - a), c + right * (d - c)
            colours[step, channel] = upper + down * (lower - upper)


@inlined
def _keep(matches: Array, offset: float, strength: float, sharpness: float, reach: float) -> None:
    """In place of the least promising match, if this one is more so."""
    worst, least = 0, 1e9
    for slot in range(MATCHES):
        promise = matches[slot, 1] / (1 + (matches[slot, 0] / reach) ** 2)
        if promise < least:
            worst, least = slot, promise
    if strength / (1 + (offset / reach) ** 2) > least:
        matches[worst, 0], matches[worst, 1], matches[worst, 2] = offset, strength, sharpness


@inlined
def _flank(changes: Array, peak: int, way: int) -> float:
    """How many steps from `peak` the gradient falls to _FLANK of it; -1 if it rises higher first."""
    top = changes[peak, 0] ** 2 + changes[peak, 1] ** 2 + changes[peak, 2] ** 2
    last, step = top, peak + way
    while 0 < step < len(changes) - 1:
        height = (
            changes[step, 0] * changes[peak, 0]
            + changes[step, 1] * changes[peak, 1]
            + changes[step, 2] * changes[peak, 2]
        )
        if height > top:
            return -1.0
        if height < _FLANK * top:
            return abs(step - peak) - (_FLANK * top - height) / (last - height)
        last, step = height, step + way
    return float(abs(step - peak))


@inlined
def _gamma_shift(colours: Array, changes: Array, peak: int, width: float) -> float:
    """In steps. A lens blurs light, not pixel values, which makes the bright side of each edge look larger."""
    skew, total = 0.0, 0.0
    for channel in range(3):
        rise = changes[peak, channel] / 6
        skew, total = skew + rise**3 / (colours[peak, channel] + _DARK_LEVEL), total + rise**2
    return _GAMMA_GAIN * max(width**2 - _SAMPLING_WIDTH**2, 0) * skew / total


@compiled
def find_edges(image: Array, scale: float, lines: Array, reach: int) -> Array:
    """Ridges of the gradient that run along each line's edge. `image` is the frame made `scale` times smaller.

    A ridge is placed midway between its flanks, because motion blur leaves it a flat top whose peak is only noise.
    """
    matches, half = np.zeros((len(lines), MATCHES, 3)), reach + _WIDEST_RIDGE // 2
    rows, changes = np.empty((3, 2 * half + 1, 3), np.float32), np.zeros((2 * half + 1, 3), np.float32)
    slopes = np.zeros(2 * half + 1, np.float32)
    for index in range(len(lines)):
        if not lines[index, IN_SIGHT]:
            continue
        for row in range(3):
            _read_line(image, lines[index], scale, (row - 1.0) / _PITCH, rows[row], _PITCH)
        busyness = np.float32(0)
        for step in range(1, 2 * half):
            square = np.float32(0)
            for channel in range(3):
                change = np.float32(0)
                for row in range(3):
                    change += rows[row, step + 1, channel] - rows[row, step - 1, channel]
                changes[step, channel], square = change, square + change * change
            slopes[step] = np.sqrt(square) / np.float32(6 * _PITCH)
            busyness += slopes[step] / (2 * half - 1)
        for step in range(2, 2 * half - 1):
            if not slopes[step - 1] < slopes[step] >= slopes[step + 1] or slopes[step] < 0.5 * busyness:
                continue
            before, after = _flank(changes, step, -1), _flank(changes, step, 1)
            if before < 0 or after < 0:
                continue
            own, along = slopes[step] ** 2, np.float32(0)
            for channel in range(3):
                along += (rows[2, step, channel] - rows[0, step, channel]) ** 2 / 4
            strength = (own / (own + along)) ** 4 * own / (own + (_NOISE_FLOOR + busyness) ** 2)
            sharpness = 1 / (1 + ((before + after) / _SHARP_RIDGE) ** 4) ** 0.5
            middle = step - half + (after - before) / 2
            middle += _gamma_shift(rows[1], changes, step, before + after) / scale**2
            _keep(matches[index], scale * _PITCH * middle, strength, sharpness, scale * _PITCH * reach)
    return matches


@compiled
def find_likeness(before: Array, was: Array, image: Array, lines: Array, scale: float, reach: int) -> Array:
    """Places on each line whose colours are those that its edge had `before`, where the lines `was` lay."""
    matches, taps = np.zeros((len(lines), MATCHES, 3)), 2 * _PROFILE_REACH + 1
    old, new = np.empty((taps, 3), np.float32), np.empty((taps + 2 * reach + 2, 3), np.float32)
    costs = np.empty(2 * reach + 3, np.float32)
    for index in range(len(lines)):
        if not (lines[index, IN_SIGHT] and was[index, IN_SIGHT]):
            continue
        _read_line(before, was[index], scale, 0.0, old)
        _read_line(image, lines[index], scale, 0.0, new)
        contrast = np.float32(0)
        for channel in range(3):
            contrast += (old[:, channel] ** 2).sum() - old[:, channel].sum() ** 2 / taps
        for shift in range(len(costs)):
            cost = np.float32(0)
            for channel in range(3):
                total = np.float32(0)
                for tap in range(taps):
                    gap = new[shift + tap, channel] - old[tap, channel]
                    total, cost = total + gap, cost + gap * gap
                cost -= np.float32(0.85 / taps) * total * total  # exposure may have changed
            costs[shift] = cost
        for shift in range(1, len(costs) - 1):
            earlier, least, later = costs[shift - 1], costs[shift], costs[shift + 1]
            if least < earlier and least <= later:
                offset = shift - reach - 1 + 0.5 * (earlier - later) / (earlier + later - 2 * least)
                strength = float(contrast / (contrast + 1.5 * max(least, 0) + 60)) ** 2
                _keep(matches[index], scale * offset, strength, 1.0, scale * reach)
    return matches


@compiled
def find_shift(before: Array, was: Array, image: Array, lines: Array, scale: float, reach: int) -> tuple[float, float]:
    """The shift of all lines together, in the frame's pixels, that best brings back the colours beside each edge."""
    height, width = image.shape[:2]
    costs, old = np.zeros((2 * reach + 1, 2 * reach + 1), np.int32), np.empty((5, 3), np.float32)
    used = 0
    for index in range(len(lines)):
        line = lines[index]
        if not (line[IN_SIGHT] and was[index, IN_SIGHT]):
            continue
        used += 1
        _read_line(before, was[index], scale, 0.0, old)
        for tap in (1, 3):
            left = int(line[U] / scale + (tap - 2) * line[NX] + 0.5) - reach
            top = int(line[V] / scale + (tap - 2) * line[NY] + 0.5) - reach
            red, green, blue = np.int32(old[tap, 0]), np.int32(old[tap, 1]), np.int32(old[tap, 2])
            for down in range(2 * reach + 1):
                row = image[min(max(top + down, 0), height - 1)]
                for right in range(2 * reach + 1):
                    x = min(max(left + right, 0), width - 1)
                    costs[down, right] += min(abs(row[x, 0] - red) + abs(row[x, 1] - green) + abs(row[x, 2] - blue), 90)
    best, shift = 1e18, (0.0, 0.0)
    for down in range(-reach, reach + 1):
        for right in range(-reach, reach + 1):
            cost = costs[down + reach, right + reach] + 10.0 * used * (down * down + right * right) / reach**2
            if cost < best:
                best, shift = cost, (scale * right, scale * down)
    return shift


@compiled
def fit_lines(lines: Array, matches: Array, sigmas: Array, stiffness: Array) -> tuple[Array, Array, float]:
    """The step that brings the lines onto their matches, one round per sigma; a match counts less the farther it is.

    Also returns the normal matrix without `stiffness`, and the mean squared offset that remains.
    """
    step, change, normal = np.zeros(UNKNOWNS), np.empty(UNKNOWNS), np.empty((UNKNOWNS, UNKNOWNS))
    squares, weights = 0.0, 0.0
    for sigma in sigmas:
        normal[:], change[:], squares, weights = 0, 0, 0.0, 0.0
        for index in range(len(lines)):
            if matches[index, 0, 1] == 0:
                continue
            slopes, moved = lines[index, SLOPES:], 0.0
            for unknown in range(UNKNOWNS):
                moved += slopes[unknown] * step[unknown]
            weight, offset = 0.0, 0.0
            for slot in range(MATCHES):
                gap = matches[index, slot, 0] - moved
                own = matches[index, slot, 1] * matches[index, slot, 2] / (1 + 0.5 * (gap / sigma) ** 2) ** 2
                weight, offset = max(own, weight), (gap if own > weight else offset)
            squares, weights = squares + weight * offset * offset, weights + weight
            for row in range(UNKNOWNS):
                change[row] += weight * slopes[row] * offset
                for column in range(UNKNOWNS):
                    normal[row, column] += weight * slopes[row] * slopes[column]
        system = normal.copy()
        for unknown in range(UNKNOWNS):
            system[unknown, unknown] += stiffness[unknown]
        change[6] -= stiffness[6] * step[6]  # for the pose it is only damping
        solve(system, change)
        step += change
    return step, normal, squares / (weights + 1e-9)


@compiled
def borne_out(lines: Array, matches: Array, step: Array, sigma: float) -> Array:
    """For each line, from 0 to 1: how well a match lies where `step` takes it."""
    support = np.zeros(len(lines))
    for index in range(len(lines)):
        moved = 0.0
        for unknown in range(UNKNOWNS):
            moved += lines[index, SLOPES + unknown] * step[unknown]
        for slot in range(MATCHES):
            gap = (matches[index, slot, 0] - moved) / sigma
            support[index] = max(support[index], matches[index, slot, 1] / (1 + gap**4))
    return support


@compiled
def lie_apart(lines: Array, others: Array, apart: float, spacing: float) -> Array:
    """Which lines have no parallel edge among `others` within `apart` pixels. Those are `spacing` pixels apart."""
    alone, known = lines[:, IN_SIGHT] > 0, np.ascontiguousarray(others[:, :4].T).astype(np.float32)
    us, vs, xs, ys = known[U], known[V], known[NX], known[NY]
    across, along = np.float32(apart), np.float32(apart + spacing)
    for index in np.flatnonzero(alone):
        u, v = np.float32(lines[index, U]), np.float32(lines[index, V])
        nx, ny, close = np.float32(lines[index, NX]), np.float32(lines[index, NY]), False
        for other in range(len(us)):  # without a branch, so that it is vectorised
            right, down = us[other] - u, vs[other] - v
            near = (abs(right * nx + down * ny) < across) & (abs(down * nx - right * ny) < along)
            close |= near & (abs(xs[other] * nx + ys[other] * ny) > np.float32(0.8))
        alone[index] = not close
    return alone


@inlined
def lay_surface_line(
    line: Array, gain: float, ax: float, ay: float, az: float, nx: float, ny: float, nz: float
) -> None:
    """Along the normal of a point of the surface, whose arm from the centre is given."""
    slopes = (ay * nz - az * ny, az * nx - ax * nz, ax * ny - ay * nx, nx, ny, nz, 1.0)
    for unknown in range(UNKNOWNS):
        line[SLOPES + unknown] = gain * slopes[unknown]


@compiled
def depth_lines(pose: Array, points: Array, normals: Array, lens: LensTable, depth: Array) -> tuple[Array, Array]:
    """Lines along the surface's normals, whose one match is the depth picture's surface. Offsets are in sigmas."""
    lines, matches = np.zeros((len(points), LINE_SIZE)), np.zeros((len(points), MATCHES, 3))
    for index in range(len(points)):
        ax, ay, az = turned(pose, points[index, 0], points[index, 1], points[index, 2])
        nx, ny, nz = turned(pose, normals[index, 0], normals[index, 1], normals[index, 2])
        x, y, z = ax + pose[0, 3], ay + pose[1, 3], az + pose[2, 3]
        (u, v), facing = to_pixel(lens, x, y, z), nx * x + ny * y + nz * z
        if facing > -0.3 * z or not (0 <= u < depth.shape[1] - 1 and 0 <= v < depth.shape[0] - 1):
            continue
        measured = depth[int(v + 0.5), int(u + 0.5)]
        if measured > 0:
            gain = 1 / (DEPTH_SIGMA_M + DEPTH_SIGMA_PER_M2 * z * z)
            lay_surface_line(lines[index], gain, ax, ay, az, nx, ny, nz)
            matches[index, 0] = gain * facing * (measured / z - 1), 1.0, 1.0
    return lines, matches
