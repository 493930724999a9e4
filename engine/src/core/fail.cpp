#include "core/fail.h"

namespace hubel {
namespace {
thread_local const ErrorScope* running = nullptr;
}

ErrorScope::ErrorScope() : outer_(running) { running = this; }
ErrorScope::~ErrorScope() { running = outer_; }
const ErrorScope* ErrorScope::innermost() { return running; }

void throw_error(ErrorKind kind, std::string_view where, const std::string& message) {
  if (running == nullptr) throw Error(kind, text(where, ": ", message));
  if (running->is_layer()) throw Error(kind, text(running->label(), ": ", message));
  throw Error(kind, text(running->label(), ": ", where, ": ", message));
}

}  // namespace hubel
