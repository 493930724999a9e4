#include "graph/faults.h"

#include "core/text.h"

namespace hubel {
namespace {

std::string describe(const Fault& f) {
  switch (f.kind) {
    case Fault::Label:
      return text("cross_entropy: label ", f.is_float ? text(f.real) : text(f.integer), " of sample ", f.sample,
                  " is not a class index from 0 to ", f.count - 1);
    case Fault::RowIndex: return text("index_select: index ", f.integer, " is out of range for size ", f.count);
    case Fault::TemplateIndex:
      return text("c_layer: a template holds the index ", f.integer, "; expected 0 to ", f.count - 1);
    default: return text("c_layer: the assignment names template ", f.integer, "; expected -1 to ", f.count - 1);
  }
}

}  // namespace

// Not `fail`: the running module's name is unknown on a worker thread, and after a GPU's queue.
void throw_fault(const Fault& fault) { throw FaultError(describe(fault), fault); }

}  // namespace hubel
