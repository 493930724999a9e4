#pragma once

#include <string>
#include <string_view>

#include "core/text.h"
#include "hubel/error.h"

namespace hubel {

/// A module whose code is running on this thread. The innermost one is named in errors.
class ErrorScope {
 public:
  ErrorScope();
  ErrorScope(const ErrorScope&) = delete;
  ErrorScope& operator=(const ErrorScope&) = delete;
  virtual ~ErrorScope();

  /// Such as "Conv2d 'body.4'".
  virtual std::string label() const = 0;
  /// A single layer's name says all that its operation's name would.
  virtual bool is_layer() const = 0;

  static const ErrorScope* innermost();
  const ErrorScope* outer() const { return outer_; }

 private:
  const ErrorScope* outer_;
};

[[noreturn]] void throw_error(ErrorKind kind, std::string_view where, const std::string& message);

/// Throws "where: message", under the name of the running module if there is one.
template <ErrorKind kind = ErrorKind::Value, class... Parts>
[[noreturn, gnu::cold, gnu::noinline]] void fail(std::string_view where, const Parts&... parts) {
  throw_error(kind, where, concatenate({Piece(parts)...}));
}

template <class... Parts>
void require(bool condition, std::string_view where, const Parts&... parts) {
  if (!condition) fail(where, parts...);
}

}  // namespace hubel
