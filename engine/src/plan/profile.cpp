#include "hubel/profile.h"

#include "core/text.h"

namespace hubel {

double Profile::milliseconds() const {
  double total = 0;
  for (const ProfileRow& row : rows) total += row.milliseconds;
  return total;
}

std::string Profile::to_string() const {
  const double total = milliseconds();
  Table table{{"ms", "%", "GFLOP/s", "Module", "Output", "Operations"}};
  const auto add = [&](const ProfileRow& row) {
    table.push_back({fixed(row.milliseconds, 3), fixed(100 * row.milliseconds / total, 1),
                     row.flops > 0 ? fixed(row.flops / row.milliseconds / 1e6, 0) : "", row.module,
                     row.shape.empty() ? "" : text(row.shape), row.operations});
  };
  ProfileRow rest;
  int merged = 0;
  for (const ProfileRow& row : rows) {
    if (row.milliseconds >= total / 500) {
      add(row);
    } else {
      rest.milliseconds += row.milliseconds;
      rest.operations = text(++merged, " small kernels");
    }
  }
  if (merged > 0) add(rest);
  return text(format_table(table, 0b111), fixed(total, 3), " ms in ", rows.size(), " kernels, with an arena of ",
              fixed(static_cast<double>(arena_bytes) / (1 << 20), 1), " MiB");
}

}  // namespace hubel
