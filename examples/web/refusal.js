/** A message for the wearer, and the SDK's stable `code` for the app. */
export class Refusal extends Error {
  constructor(code, message) {
    super(message);
    this.code = code;
  }
}
