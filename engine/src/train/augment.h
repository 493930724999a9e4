#pragma once

#include "core/random.h"
#include "hubel/data.h"
#include "image/pixels.h"

namespace hubel {

/// Throws if a setting is out of range.
void check_augment(const Augment& augment);
bool crops(const Augment& augment);
/// Whether it crops, moves or tints.
bool varies_pixels(const Augment& augment);

/// Takes a whole sample as it is.
Variation plain_variation(Index sample, Index height, Index width);
Variation draw_variation(const Augment& augment, RandomKey key, Index sample, Index height, Index width);
/// What the same key adds to a channel.
int draw_tint(const Augment& augment, RandomKey key, Index channel);
/// The top and the left of the same key's cutout.
std::pair<Index, Index> draw_cutout(const Augment& augment, RandomKey key, Index height, Index width);
double draw_mixing_share(const Augment& augment, RandomKey key);

}  // namespace hubel
