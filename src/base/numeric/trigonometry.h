#pragma once

// The sine, cosine and tangent of any angle. They are the C library's, except with mingw-w64. That
// leaves the x87 to take off whole turns with 66 bits of pi, which is too few for a large angle.

namespace tenon {

double sine_of(double angle);
double cosine_of(double angle);
double tangent_of(double angle);

/// The angle quarters * pi / 2 + rest, with quarters from 0 to 3 and rest within 1 of zero.
struct ReducedAngle {
  int quarters = 0;
  double rest = 0;
};

/// Takes off whole turns, by Payne and Hanek's method. An infinity or NaN stays as the rest.
ReducedAngle reduce_angle(double angle);

}  // namespace tenon
