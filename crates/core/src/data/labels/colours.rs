//! The colours in which classes are shown.

/// Okabe and Ito's colours, which colour-blind readers can tell apart.
pub const COLOURS: [[u8; 3]; 7] =
    [[86, 180, 233], [230, 159, 0], [0, 158, 115], [240, 228, 66], [204, 121, 167], [0, 114, 178], [213, 94, 0]];

/// Past the seventh class the colours come again, darker or paler. The background is black.
pub fn class_colour(class: u8) -> [u8; 3] {
    let Some(nth) = usize::from(class).checked_sub(1) else { return [0; 3] };
    COLOURS[nth % COLOURS.len()].map(|level| [level, level / 2, level / 2 + 128][nth / COLOURS.len() % 3])
}
