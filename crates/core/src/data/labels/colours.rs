//! The colours in which classes are shown.

use std::sync::LazyLock;

/// Okabe and Ito's colours, which colour-blind readers can tell apart.
pub const COLOURS: [[u8; 3]; 7] =
    [[86, 180, 233], [230, 159, 0], [0, 158, 115], [240, 228, 66], [204, 121, 167], [0, 114, 178], [213, 94, 0]];

/// Black, then [`COLOURS`], then each time the colour that is farthest from all before it.
static BY_CLASS: LazyLock<Vec<[u8; 3]>> = LazyLock::new(|| {
    let distance = |a: [u8; 3], b: [u8; 3]| -> u32 {
        (0..3).map(|at| [3, 4, 2][at] * u32::from(a[at].abs_diff(b[at])).pow(2)).sum()
    };
    let grid = (0..512_u32).map(|cell| [6, 3, 0].map(|shift| ((cell >> shift) % 8 * 255 / 7) as u8));
    // White is the hatching of ignored pixels.
    let mut nearest = Vec::from_iter(grid.map(|colour| (distance(colour, [255; 3]), colour)));
    let mut chosen = [&[[0; 3]], &COLOURS[..]].concat();
    for class in 0..256 {
        if class == chosen.len() {
            chosen.extend(nearest.iter().max().map(|farthest| farthest.1));
        }
        for (least, colour) in &mut nearest {
            *least = distance(*colour, chosen[class]).min(*least);
        }
    }
    chosen
});

pub fn class_colour(class: u8) -> [u8; 3] {
    BY_CLASS[usize::from(class)]
}
