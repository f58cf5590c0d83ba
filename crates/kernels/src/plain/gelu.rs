//! GELU in its exact form, x·Φ(x). Φ and the slope are ½ plus an odd function, which is fitted by a polynomial.

/// Beyond this, both are 0 or 1 to within the fit's error.
const REACH: f32 = 5.0;

/// Least-squares Chebyshev fits in 2(x/REACH)² − 1, from the highest power. This one is within 3e-7.
const DISTRIBUTION: [f32; 13] = [
    0.00058385544,
    -0.0016009705,
    0.0017912787,
    -0.002716318,
    0.0063403747,
    -0.011136664,
    0.016434962,
    -0.02327942,
    0.031435326,
    -0.040440924,
    0.051521037,
    -0.070296355,
    0.14136378,
];
/// Within 1e-5.
const SLOPE: [f32; 13] = [
    0.009747668,
    -0.024410762,
    0.019126358,
    -0.018500783,
    0.04995391,
    -0.07674062,
    0.08130641,
    -0.082133494,
    0.08007362,
    -0.07204478,
    0.06659208,
    -0.075101264,
    0.14213353,
];

/// A NaN stays one.
#[inline(always)]
fn fitted(coefficients: &[f32; 13], x: f32) -> f32 {
    let place = (x * x).mul_add(2.0 / (REACH * REACH), -1.0);
    let mut even = coefficients[0];
    for &coefficient in &coefficients[1..] {
        even = even.mul_add(place, coefficient);
    }
    let within = x.mul_add(even, 0.5);
    let below_top = if x > REACH { 1.0 } else { within };
    if x < -REACH { 0.0 } else { below_top }
}

#[inline(always)]
pub fn gelu(x: f32) -> f32 {
    x * fitted(&DISTRIBUTION, x)
}

#[inline(always)]
pub fn slope(x: f32) -> f32 {
    fitted(&SLOPE, x)
}
